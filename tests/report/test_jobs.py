"""What `audit jobs` and the HTML audit say about code that the scan did not follow."""

import json

import pytest

from auditor.pipeline import load_audit, render, scan
from auditor.report.text import jobs

SCRIPT = """import pickle, torch, unheard_of, wandb
class Runner:
    def start(self):
        torch.cuda.set_device(0)
    def greet(self):
        print("hello")
def trial():
    torch.distributed.barrier()
if __name__ == "__main__":
    runner = pickle.load(open("runner.pkl", "rb"))
    runner.greet()
    runner.start()
    wandb.agent("sweep", function=trial)
    unheard_of.prepare()
"""
START = "train.py:12: `start` is called on an object of unknown class; it may select the device"


@pytest.fixture
def audit_of(tmp_path):
    def run(script):
        (tmp_path / "train.py").write_text(script)
        return scan([tmp_path], root=tmp_path, jobs=1)

    return run


def not_followed(audit):
    section = jobs.render(audit).partition("not followed")[2].partition("\n\n")[0]
    return [line.strip() for line in section.splitlines()]


def test_what_has_an_effect_comes_first_and_the_rest_is_counted(audit_of):
    assert not_followed(audit_of(SCRIPT)) == [
        START,
        "train.py:13: `wandb.agent` is given a function of the project's; it may wait for other ranks",
        "code that is not there to read, which may select the device or wait for other ranks:",
        "train.py:14: `unheard_of.prepare`",
        "1 place with no effect on devices, ranks or training",
    ]


def test_a_long_record_is_cut_and_counted(audit_of):
    audit = audit_of(SCRIPT + "    runner.start()\n" * 30)
    assert not_followed(audit)[8] == "24 more like these"
    assert (len(audit.jobs[0].unfollowed), audit.jobs[0].unfollowed_unlisted) == (20, 12)


def test_the_record_is_data_in_a_saved_audit_and_text_in_its_page(audit_of, tmp_path):
    saved = tmp_path / "audit.json"
    saved.write_text(render(audit_of(SCRIPT), "json"))
    (job,) = json.loads(saved.read_text())["jobs"]
    assert [(one["line"], one["why"], one["may"]) for one in job["unfollowed"]] == [
        (12, "lost-receiver", ["selects-device"]),
        (13, "handed-over", ["collective"]),
    ]
    assert [one["message"] for one in job["unresolved"]] == ["`unheard_of.prepare`"]
    assert not_followed(load_audit(saved))[0] == START
    assert "<code>start</code> is called on an object of unknown class" in render(load_audit(saved), "html")
