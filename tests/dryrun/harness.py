"""Runs real jobs below the pipeline, from a hand-made `Job`."""

import os
import shutil
import subprocess
import textwrap
import time
from pathlib import Path

import psutil
import pytest

from auditor.dryrun.execution import execute
from auditor.dryrun.plan import Request, make_plan
from auditor.model.finding import Finding, Location
from auditor.model.job import Job
from auditor.pipeline.launch_choice import recipe_in
from auditor.rule.registry import all_rules
from auditor.sources.project import Project
from auditor.sources.settings import load_settings

INCIDENTS = Path(__file__).parents[2] / "fixtures" / "incidents"
# Long enough for a loaded machine. A test that passes never waits for it.
PATIENCE = 240


def write(folder, source, name="train.py"):
    """`source` is a file to copy, or the text of one."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(source, Path):
        shutil.copy(source, path)
    else:
        path.write_text(textwrap.dedent(source).lstrip("\n"))
    return path


def plan_for(script, launcher="plain", *, job=None, environ=None, **request):
    job = Job(path=script.name, launcher=launcher, **(job or {}))
    environ = {**os.environ, "OMP_NUM_THREADS": "1", **(environ or {})}
    request = Request(**{"timeout": PATIENCE, **request})
    return make_plan(job, request, root=script.parent, cwd=script.parent, environ=environ)


def batch_plan(folder, shell, launcher="torchrun", **request):
    """For a batch script that starts an empty `train.py`."""
    job = Job(path=write(folder, "").name, launcher=launcher)
    recipe = recipe_in(Project(folder, load_settings(folder)), write(folder, shell, "job.sbatch"), (), [job])
    return make_plan(job, Request(backend="virtual", **request), root=folder, cwd=folder, environ={}, recipe=recipe)


def run_job(script, launcher="plain", *, findings=(), on_progress=None, **options):
    watch = [at for finding in findings for at in (finding.location, *finding.witnesses)]
    return execute(plan_for(script, launcher, **options), watch, on_progress)


def python_of(version):
    """Another interpreter, with nothing installed. The test is skipped where there is none."""
    built = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob(f"versions/{version}.*/bin/python")
    for candidate in filter(None, [*built, shutil.which(f"python{version}")]):
        if subprocess.run([candidate, "-V"], capture_output=True, check=False).returncode == 0:
            return str(candidate)
    pytest.skip(f"Python {version} is not installed")


def line_of(script, text):
    [number] = [number for number, line in enumerate(script.read_text().splitlines(), 1) if text in line]
    return number


def finding_at(script, text, subject=None, *, rule="unbounded-tensor-list", witness=None):
    """A finding as the scan would make it, on the one line that holds `text`."""
    line = line_of(script, text)
    witnesses = [Location(script.name, line_of(script, witness), 1, line_of(script, witness))] if witness else []
    return Finding(
        rule=rule,
        severity="warning",
        confidence="high",
        message="",
        path=script.name,
        line=line,
        column=1,
        end_line=line,
        end_column=1,
        subject=subject,
        witnesses=witnesses,
    )


def memory_faults(recording, findings=()):
    """What the rules on growing memory see in a recording."""
    rules = [all_rules()[name] for name in ("unbounded-tensor-list", "retained-graph", "memory-growth")]
    return [rule.finding(fault) for rule in rules for fault in rule.observe(recording, list(findings))]


def processes_in(folder):
    """Found by their working directory, which owes nothing to the auditor's own view of the tree."""
    return [
        process
        for process in psutil.process_iter(["cwd"])
        if process.info["cwd"] == str(folder.resolve()) and process.pid != os.getpid()
    ]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def contents_of(folder):
    """Everything about a folder's entries that a job could change."""
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            path.lstat().st_mtime_ns,
            path.read_bytes() if path.is_file() else None,
        )
        for path in folder.rglob("*")
    }
