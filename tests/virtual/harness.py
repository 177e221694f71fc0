"""Runs real jobs on virtual GPUs. `AUDIT_TEST_PYTHON` names another environment to run them in."""

import ast
import json
import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

from msgspec.structs import replace

from auditor.dryrun.scratch import Scratch
from auditor.pipeline import verdicts
from auditor.pipeline.dry_running import dryrun
from tests.dryrun.harness import PATIENCE

PYTHON = os.environ.get("AUDIT_TEST_PYTHON") or sys.executable
FIXTURES = Path(__file__).parents[2] / "fixtures"
JOBS = Path(__file__).parent / "jobs"


def project(folder, source, changes=None):
    """A copy of a folder, with some of its text replaced."""
    shutil.copytree(FIXTURES / source, folder, dirs_exist_ok=True)
    for old, new in (changes or {}).items():
        [path] = [path for path in folder.rglob("*.py") if old in path.read_text()]
        path.write_text(path.read_text().replace(old, str(new)))
    return folder


def dry_run(script, *arguments, **options):
    options = {"devices": 2, "backend": "virtual", "python": PYTHON, "timeout": PATIENCE, **options}
    with chdir(script.parent):
        return dryrun(script, [str(argument) for argument in arguments], root=script.parent, **options)


def with_and_without_the_scan(script, *arguments, **options):
    """One run's audit, and the rule, file and line of what the same recording gives with no finding of the scan."""
    judge, alone = verdicts.judge, []

    def judge_twice(audit, *others):
        judge(blind := replace(audit, findings=[], run=None), *others)
        alone.extend((one.rule, one.path, one.line) for one in blind.findings)
        judge(audit, *others)

    with patch.object(verdicts, "judge", judge_twice):
        return dry_run(script, *arguments, **options), sorted(alone)


def completed(audit):
    """Also fails if the simulation lost track of a tensor, which shows as a mix of devices."""
    run = audit.run
    assert (run.backend, run.outcome) == ("virtual", "completed"), f"{run.reason}\n{run.error}"
    assert not [note for note in run.notes if "would catch" in note or "could not" in note]
    assert [(one.line, one.subject, one.message) for one in audit.findings if one.rule == "fails-on-gpu"] == []
    return audit


def grid(audit):
    """Each rank's GPUs, and whether they are its own."""
    ranks = [process for process in audit.run.processes if process.role == "rank"]
    return {process.rank: {use.index: use.own for use in process.devices} for process in ranks}


def assert_clean(audit):
    assert completed(audit).findings == []
    assert grid(audit) == {0: {0: True}, 1: {1: True}}
    assert all(use.own for process in audit.run.processes for use in process.devices)


def strays_in(finding):
    return [(evidence.rank, evidence.device, evidence.bytes) for evidence in finding.evidence]


def checks_in(job):
    functions = [node.name for node in ast.parse((JOBS / job).read_text()).body if isinstance(node, ast.FunctionDef)]
    return [name.removeprefix("check_") for name in functions if name.startswith("check_")]


class Checked:
    """One run of a job in `jobs/` that is made of checks."""

    def __init__(self, folder, job, *arguments, **options):
        shutil.copytree(JOBS, folder, dirs_exist_ok=True)
        (folder / "out").mkdir()
        remove = Scratch.remove

        def keep_outcomes(scratch):
            """A job with stand-ins may write to no real folder."""
            if (written := Path(f"{scratch.shadow}/files{folder.resolve()}/out")).is_dir():
                shutil.copytree(written, folder / "out", dirs_exist_ok=True)
            remove(scratch)

        has_stand_ins = options.get("stand_ins") or options.get("sample")
        options = {"steps": 1000, "whole_epochs": True, "writable": [] if has_stand_ins else [Path("out")], **options}
        with patch.object(Scratch, "remove", keep_outcomes):
            self.audit = dry_run(folder / job, *arguments, **options)
        self._ranks = [json.loads(path.read_text()) for path in (folder / "out").iterdir()]

    def assert_passed(self, check):
        assert len(self._ranks) == len(grid(self.audit)), self.audit.run.error
        for outcomes in self._ranks:
            failure = outcomes.get(f"check_{check}", f"It did not run: {self.audit.run.reason}\n{self.audit.run.error}")
            assert failure is None, failure
