"""One fix is one finding, while comments, baselines and fixes still go by place."""

import json

import pytest

from auditor.pipeline import fix, render, scan

SCRIPT = """\
import os
import torch
import torch.distributed as dist


def main():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    model = torch.nn.Linear(2, 2).cuda()
    model.load_state_dict(torch.load("last.pt"))
    if dist.get_rank() == 0:
        torch.save(model.state_dict(), "last.pt")


if __name__ == "__main__":
    main()
"""


@pytest.fixture
def copies(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.py").write_text(SCRIPT)
    return tmp_path


def places(audit):
    return [[finding.path, *(one.path for one in finding.repeats)] for finding in audit.findings]


def test_copies_of_a_fault_are_one_finding_that_names_each(copies):
    audit = scan([copies], root=copies)

    assert places(audit) == [["a.py", "b.py", "c.py"]]
    assert render(audit, "text").count("the same fault is here too") == 2
    [result] = json.loads(render(audit, "sarif"))["runs"][0]["results"]
    assert [at["physicalLocation"]["artifactLocation"]["uri"] for at in result["relatedLocations"]] == ["b.py", "c.py"]


def test_each_place_keeps_its_fingerprint(copies):
    [finding] = scan([copies], root=copies).findings

    apart = scan([copies], root=copies, merge=False).findings

    assert [one.fingerprint for one in (finding, *finding.repeats)] == [one.fingerprint for one in apart]


def test_other_code_is_another_finding(copies):
    (copies / "c.py").write_text(SCRIPT.replace("last.pt", "best.pt"))

    assert places(scan([copies], root=copies)) == [["a.py", "b.py"], ["c.py"]]


def test_a_comment_silences_its_own_place_only(copies):
    (copies / "a.py").write_text(
        SCRIPT.replace('"last.pt"))', '"last.pt"))  # audit: ignore[load-without-map-location]')
    )

    assert places(scan([copies], root=copies)) == [["b.py", "c.py"]]


def test_a_baseline_accepts_every_place_and_no_new_one(copies):
    baseline = copies / "baseline.json"
    scan([copies], root=copies, baseline=baseline, save_baseline=baseline.write_text)
    assert scan([copies], root=copies, baseline=baseline).findings == []

    for name in "de":
        (copies / f"{name}.py").write_text(SCRIPT)

    assert places(scan([copies], root=copies, baseline=baseline)) == [["d.py", "e.py"]]


def test_a_fix_mends_every_place(copies):
    assert fix([copies], root=copies, unsafe=True).outcome == "applied"

    assert all("map_location" in file.read_text() for file in copies.glob("*.py"))
