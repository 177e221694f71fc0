import json

import pytest

from auditor.model.errors import UsageError
from tests.review.projects import LOAD, OTHER_LOAD, RULE, Project, places, script

NAME = "audit-baseline.json"
VERSION_1 = """\
{
  "baseline": 1,
  "findings": [
    {"path": "train.py", "scope": "main", "rule": "load-without-map-location", "severity": "warning", \
"fingerprint": "053bb824c9d8499b", "code": "f077f28370f6f60e", "context": "0495ec352abe1850", \
"after": "820277721a0424e1"}
  ]
}
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project").write({"train.py": script(), "pyproject.toml": ""})


def accept(project, *paths, **options):
    file = project.root / NAME
    project.scan(*paths, baseline=file, save_baseline=file.write_text, **options)
    return [entry["path"] for entry in json.loads(file.read_text())["findings"]]


def compare(project, *paths, **options):
    return project.scan(*paths, baseline=project.root / NAME, **options)


def test_adopting_the_tool_in_one_commit(project):
    assert project.audit("--write-baseline").returncode == 0
    assert (project.root / NAME).read_text() == VERSION_1
    assert project.audit("--baseline", NAME).returncode == 0
    assert project.write({"audit.toml": f"baseline = '{NAME}'"}).audit().returncode == 0
    assert project.audit("--no-baseline").returncode == 1
    done = project.write({"new.py": script()}).audit("--format", "json")
    assert (done.returncode, [one["path"] for one in json.loads(done.stdout)["findings"]]) == (1, ["new.py"])


def test_a_stored_baseline_knows_a_moved_and_reformatted_finding(project):
    project.write({NAME: VERSION_1, "train.py": None, "src/fit.py": "\n\n" + script().replace('"', "'")})
    audit = compare(project)
    assert (audit.findings, len(audit.known), audit.compared_with) == ([], 1, f"the baseline {NAME}")


def test_a_copy_is_new_when_the_original_is_not_scanned(project):
    accept(project)
    assert places(compare(project.write({"copy.py": script()}), "copy.py")) == [("copy.py", RULE)]


def test_a_repeated_line_excuses_one_finding(project):
    document = json.loads(VERSION_1)
    project.write({NAME: json.dumps(document | {"findings": document["findings"] * 2}), "train.py": script(LOAD * 2)})
    assert len(compare(project).findings) == 1


def test_unrelated_edits_leave_the_file_as_it_is_and_a_new_finding_adds_one_line(project):
    accept(project.write({NAME: VERSION_1, "train.py": "# Trains.\n" + script(), "a.py": script()}))
    lines = (project.root / NAME).read_text().splitlines()
    assert lines[:3] + lines[4:] == VERSION_1.splitlines() and '"a.py"' in lines[3]


def test_only_what_was_scanned_is_dropped(project):
    everything = accept(
        project.write({"a/x.py": script(), "b/broken.py": script(), "b/deleted.py": script(OTHER_LOAD)})
    )
    project.write({"a/x.py": script(""), "train.py": script(""), "b/broken.py": "def (", "b/deleted.py": None})
    assert accept(project, select=["device-map"]) == everything
    assert accept(project, "a") == ["b/broken.py", "b/deleted.py", "train.py"]
    assert accept(project) == ["b/broken.py"]


def test_a_partial_scan_keeps_what_another_job_finds_in_a_shared_file(project):
    shared = f"import torch\ndef resume(model):\n{LOAD}"
    single = "import torch, shared\nif __name__ == '__main__':\n    shared.resume(torch.nn.Linear(2, 2))\n"
    project.write({"shared.py": shared, "single.py": single})
    project.write({"train.py": "import shared\n" + script("    shared.resume(model)\n")})
    assert accept(project) == accept(project, "single.py") == accept(project, "single.py", "shared.py") == ["shared.py"]


def test_with_a_diff_a_finding_must_be_new_to_both(project):
    project.write({"old.py": script(OTHER_LOAD), "train.py": None}).branch_from({})
    project.write({NAME: VERSION_1, "train.py": script(), "new.py": script(name="run")})
    audit = compare(project, diff="main")
    assert (places(audit), len(audit.known)) == ([("new.py", RULE)], 2)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "is not a baseline"),
        ('{"name": "a package"}', "is not a baseline"),
        ('{"baseline": 1, "findings": [{"path": 3}]}', "is not a baseline"),
        ('{"baseline": 2}', "format version 2"),
        ("{\n<<<<<<< HEAD\n", "merge conflict"),
    ],
)
def test_another_file_is_neither_trusted_nor_replaced(project, text, complaint):
    project.write({NAME: text})
    for use in (compare, accept):
        with pytest.raises(UsageError, match=complaint):
            use(project)
    assert (project.root / NAME).read_text() == text


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--baseline", NAME], "`audit scan --write-baseline` makes one"),
        (["--write-baseline", "mistyped.py"], "was not written"),
        (["--write-baseline", "--diff", "main"], "cannot be combined"),
        (["--write-baseline", "--baseline", "train.py/baseline.json"], "cannot write the baseline"),
    ],
)
def test_wrong_usage_writes_nothing(project, arguments, complaint):
    done = project.audit(*arguments)
    assert done.returncode == 2 and complaint in done.stderr
    assert not (project.root / NAME).exists()
