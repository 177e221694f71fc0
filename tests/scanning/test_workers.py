"""The number of workers changes no result, and what happens to one costs only its own file."""

import dataclasses
import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest

from auditor.cli import progress
from auditor.pipeline import forking, render, scan
from auditor.rule.registry import all_rules

LEAKS = """\
import torch
model, kept = torch.nn.Linear(1, 1), []
for batch in torch.utils.data.DataLoader([]):
    loss = model(batch).sum()
    loss.backward()
    kept.append(loss)
"""
SCRIPTS = {f"job{number}.py": LEAKS for number in range(6)}
ENDLESS_SCAN = """
import dataclasses, pathlib, sys
from auditor.pipeline import scan
from auditor.rule.registry import all_rules

def check(timeline):
    pathlib.Path(sys.argv[1], "started").touch()
    while True:
        pass

all_rules()["device-map"] = dataclasses.replace(all_rules()["device-map"], check=check)
scan(sys.argv[1], root=sys.argv[1], jobs=2, cache=False)
"""


def on_job3(monkeypatch, action):
    """Makes one rule do this when it is asked about one of the jobs."""

    def check(timeline):
        if timeline.events[-1].at.path == "job3.py":
            action()
        return []

    monkeypatch.setitem(all_rules(), "device-map", dataclasses.replace(all_rules()["device-map"], check=check))


def test_scans_that_share_a_cache_at_once_agree_with_one_that_has_none(monorepo, cache):
    def start(seed, *options):
        command = [sys.executable, "-m", "auditor", "scan", "--root", ".", "--format", "json", *options]
        return subprocess.Popen(
            command, cwd=monorepo, env=os.environ | {"PYTHONHASHSEED": seed}, stdout=subprocess.PIPE
        )

    at_once = [start("1", "--jobs", "1", "--no-cache"), start("2", "--jobs", "2"), start("3", "--jobs", "5")]
    results = [process.communicate()[0] for process in at_once]
    results.append(start("4").communicate()[0])

    assert results[0].count(b'"fingerprint"') > 20
    assert len(set(results)) == 1


def test_the_result_is_the_same_when_each_worker_retires_after_one_job(write, monkeypatch):
    root = write(SCRIPTS)
    usual = render(scan(root, root=root, cache=False), "json")
    monkeypatch.setattr(forking, "MOST_OBJECTS", 0)
    assert render(scan(root, root=root, cache=False), "json") == usual


def test_a_system_that_allows_no_fork_still_scans(write, monkeypatch):
    def refuse():
        raise BlockingIOError

    root = write(SCRIPTS)
    monkeypatch.setattr(os, "fork", refuse)
    assert {finding.path for finding in scan(root, root=root, merge=False).findings} == set(SCRIPTS)


def test_a_default_timeout_of_the_calling_program_does_not_apply(write):
    root = write({"job.py": LEAKS})
    socket.setdefaulttimeout(1e-6)
    try:
        audit = scan(root, root=root, cache=False)
    finally:
        socket.setdefaulttimeout(None)

    assert ([finding.path for finding in audit.findings], audit.files.skipped) == (["job.py"], [])


def spin():
    while True:
        pass


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "the analysis was killed"),
        (lambda: os._exit(7), "internal error in the analysis: it crashed (7)"),
        (spin, "took too long to analyse: the limit is 2 s of CPU time"),
        (lambda: bytes(forking.MEMORY_BYTES + (1 << 30)), "took too much memory to analyse"),
    ],
    ids=["killed", "crashed", "endless", "greedy"],
)
def test_a_job_that_ends_its_worker_costs_only_itself(write, monkeypatch, workers, fault, reason):
    root = write(SCRIPTS)
    monkeypatch.setattr(forking, "CPU_SECONDS", 2)
    on_job3(monkeypatch, fault)

    audit = scan(root, root=root, jobs=workers, merge=False)

    assert {finding.path for finding in audit.findings} == set(SCRIPTS) - {"job3.py"}
    [skipped] = audit.files.skipped
    assert (skipped.path, skipped.reason[: len(reason)]) == ("job3.py", reason)
    # Now it is the only job that is not in the cache.
    assert scan(root, root=root, jobs=workers, merge=False) == audit


def test_a_lone_script_has_the_same_limits(write, monkeypatch):
    root = write({"job3.py": LEAKS})
    on_job3(monkeypatch, lambda: bytes(forking.MEMORY_BYTES + (1 << 30)))

    audit = scan(root / "job3.py", root=root)

    assert [skipped.reason for skipped in audit.files.skipped] == ["took too much memory to analyse"]
    assert audit.exit_status("never") == 2


def test_a_rule_that_exits_costs_only_itself(write, monkeypatch):
    root = write({"job3.py": LEAKS})
    on_job3(monkeypatch, sys.exit)

    audit = scan(root, root=root)

    assert [finding.path for finding in audit.findings] == ["job3.py"]
    assert [gap.partition(":")[0] for gap in audit.gaps] == ["The rule `device-map` failed on job3.py"]


def test_a_failure_to_read_launch_commands_is_reported(write, monkeypatch):
    root = write({"job3.py": LEAKS, "Makefile": "all:\n\ttorchrun --nproc_per_node=2 job3.py\n"})
    monkeypatch.setattr("auditor.sources.launch.finding._read_commands", lambda *arguments: 1 / 0)

    [gap] = scan(root / "job3.py", root=root).gaps

    assert gap.startswith("In Makefile, an internal error ended the reading of its commands")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_no_worker_outlives_the_scan(write, ending):
    root = write(SCRIPTS)
    with subprocess.Popen([sys.executable, "-c", ENDLESS_SCAN, root], stderr=subprocess.DEVNULL) as process:
        while not (root / "started").exists() and process.poll() is None:
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(ending)

    assert len(children) >= 2
    deadline = time.monotonic() + 30
    while (alive := [child for child in children if is_alive(child)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert alive == []


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("on_terminal", "shown"), [(False, "Analysing jobs 6/6\n"), (True, "\r\x1b[KAnalysing jobs 6/6")]
)
def test_a_long_scan_shows_progress_on_standard_error(write, monkeypatch, capsys, on_terminal, shown):
    root = write(SCRIPTS)
    monkeypatch.setattr(progress, "is_terminal", lambda stream: on_terminal)
    for wait in ("LOG_SECONDS", "QUIET_SECONDS", "REDRAW_SECONDS"):
        monkeypatch.setattr(progress, wait, 0)

    with progress.scan_progress() as on_progress:
        scan(root, root=root, on_progress=on_progress)

    printed = capsys.readouterr()
    assert (printed.out, shown in printed.err) == ("", True)
