"""What users stored in format 1 opens whole in every later release.

`format-1/` holds real output of release 0.1.0, and the project that it is of. Never edit or regenerate those files: if
a test here fails, the reader needs a default or a migration. A new format gets a folder of its own.
"""

import json
import shutil
import tomllib
from pathlib import Path

import msgspec
import pytest

from auditor.pipeline import load_audit, render, scan
from auditor.report import FORMATS
from auditor.review.baseline import read_baseline
from auditor.sources.settings import load_settings

FROZEN = Path(__file__).with_name("format-1")
BASELINE = FROZEN / "project/audit-baseline.json"
COMMANDS = ("scan", "dryrun", "estimate", "gpus")
TRAINS = """\
def train(model, batches):
    kept = []
    for batch in batches:
        loss = model(batch).sum()
        loss.backward()
        kept.append(loss)
"""
CALLED = f"import torch\n{TRAINS}train(torch.nn.Linear(2, 2), torch.utils.data.DataLoader([]))\n"


def leaves(value, path=()):
    """Each plain value of a document with its place, so that a later release may add fields but not lose one."""
    if isinstance(value, dict):
        return {leaf for key, item in value.items() for leaf in leaves(item, (*path, key))}
    if isinstance(value, list | tuple):
        return {(path, len(value)), *(leaf for at, item in enumerate(value) for leaf in leaves(item, (*path, at)))}
    return {(path, value)}


def saved(command):
    return json.loads((FROZEN / f"{command}.json").read_bytes())


@pytest.fixture
def project(tmp_path):
    return Path(shutil.copytree(FROZEN / "project", tmp_path / "project"))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_saved_audit_opens_whole(command):
    audit = load_audit(FROZEN / f"{command}.json")
    assert leaves(saved(command)) - leaves(json.loads(render(audit, "json"))) == set()
    assert (audit.command, audit.exit_status()) == (command, 1)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("command", COMMANDS)
def test_it_renders_every_finding_in_every_format(command, format):
    document = render(load_audit(FROZEN / f"{command}.json"), format)
    rules = [finding["rule"] for finding in saved(command)["findings"]]
    assert rules
    assert [rule for rule in rules if document.count(rule) < rules.count(rule)] == []


def test_the_baseline_and_the_settings_open_whole():
    entries = msgspec.to_builtins(read_baseline(BASELINE))
    assert leaves(json.loads(BASELINE.read_bytes())["findings"]) - leaves(entries) == set()
    settings = msgspec.to_builtins(load_settings(FROZEN / "project"))
    assert leaves(tomllib.loads((FROZEN / "project/audit.toml").read_text())) - leaves(settings) == set()


def test_the_baseline_still_accepts_exactly_its_findings(project):
    audit = scan([project], root=project, baseline=BASELINE, jobs=1)
    assert audit.findings == []
    assert sorted(audit.known) == sorted(entry.fingerprint for entry in read_baseline(BASELINE))
    assert len(audit.known) == 6


def test_it_does_not_accept_one_more_of_the_same(project):
    script, load = project / "restore.py", '    model.load_state_dict(torch.load("last.pt"))\n'
    script.write_text(script.read_text().replace("\n\nif __name__", f"{load}\n\nif __name__"))
    audit = scan([project], root=project, baseline=BASELINE, jobs=1)
    assert [(finding.path, finding.line) for finding in audit.findings] == [("restore.py", 16)]


def test_fingerprints_are_still_those_that_comments_and_code_scanning_hold(project):
    now = {finding.fingerprint for finding in scan([project], root=project, jobs=1).findings}
    assert now == {finding["fingerprint"] for finding in saved("scan")["findings"]}


@pytest.mark.parametrize(("script", "is_new"), [(TRAINS, False), (CALLED, True)])
def test_an_accepted_note_stays_accepted_until_a_job_calls_it(tmp_path, script, is_new):
    (tmp_path / "train.py").write_text(script)
    baseline = tmp_path / "baseline.json"
    scan([tmp_path], root=tmp_path, baseline=baseline, save_baseline=baseline.write_text)
    [entry] = json.loads(baseline.read_text())["findings"]
    assert entry["severity"] == "warning"
    baseline.write_text(json.dumps({"baseline": 1, "findings": [entry | {"severity": "note"}]}))

    assert bool(scan([tmp_path], root=tmp_path, baseline=baseline).findings) == is_new
