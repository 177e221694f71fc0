"""`audit dryrun`, as a user types it."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import termios

import pytest

from tests.dryrun.faults import AUDIT
from tests.dryrun.harness import INCIDENTS, PATIENCE, processes_in, run_job, wait_until, write

# To the scan it is a training script. When it runs, it is over before it has loaded torch.
QUICK = """
    import sys

    def train():
        import torch
        model = torch.nn.Linear(1, 1)
        model(torch.ones(1)).backward()
        torch.optim.SGD(model.parameters()).step()

    if __name__ == "__main__":
        if "--train" in sys.argv:
            train()
        sys.exit(f"given {sys.argv[1:]}" if sys.argv[1:] else 0)
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / ".git").mkdir()
    return tmp_path


@pytest.fixture
def audit(project):
    def run(*arguments):
        done = subprocess.run([AUDIT, *arguments], cwd=project, capture_output=True, text=True, timeout=PATIENCE)
        assert "Traceback" not in done.stderr and "internal error" not in done.stderr
        return done

    return run


def test_scan_then_a_bare_dry_run_confirms_the_leak_and_writes_the_audit(audit, project):
    shutil.copy(INCIDENTS / "1-memory-per-rank" / "bad" / "pipeline.py", project)
    write(project, QUICK, "other.py")
    assert audit("scan", "pipeline.py").returncode == 1
    done = audit("dryrun", "--devices", "2", "--format", "json")
    result = json.loads(done.stdout)
    [finding] = result["findings"]
    assert (finding["rule"], finding["origin"], finding["verdict"]) == ("unbounded-tensor-list", "scan", "confirmed")
    assert [(each["rank"], each["bytes_per_step"]) for each in finding["evidence"]] == [(0, 4000), (1, 4000)]
    run = result["run"]
    assert (run["backend"], run["outcome"], run["steps"], run["launcher"]) == ("cpu", "completed", 5, "lightning")
    assert "The script's `Trainer(devices=10)` was overridden with `devices=2`." in run["notes"]
    assert done.returncode == 1
    assert done.stderr == f"HTML audit: {project / 'audit.html'}\n"
    assert "DigitModel.kept_losses" in (project / "audit.html").read_text()
    assert sorted(path.name for path in project.iterdir()) == [".git", "audit.html", "other.py", "pipeline.py"]


def test_what_the_scan_cannot_see_is_reported_by_the_run_and_can_be_silenced(audit, project):
    write(
        project,
        """
        import collections, torch

        model = torch.nn.Linear(4, 1000)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        model.kept, model.meant, recent = [], [], collections.deque(maxlen=9)
        total = 0
        while True:
            loss = model(torch.rand(4)).sum()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            total += loss
            eval(b"model.kept.append")(torch.rand(1000))
            eval(b"model.meant.append")(torch.rand(2000))  # audit: ignore[memory-growth] wanted
            recent.append(torch.rand(3000))
        """,
    )
    done = audit("dryrun", "--format", "json")
    result = json.loads(done.stdout)
    seen = {(f["rule"], f["origin"], f["verdict"], f["line"]) for f in result["findings"]}
    assert seen == {("retained-graph", "scan", "confirmed", 12), ("memory-growth", "run", "confirmed", 13)}
    assert (result["suppressed"], done.returncode) == (1, 1)
    bounded, silenced = result["run"]["notes"]
    assert bounded == "`recent` grew during these steps, but stops at 9 entries."
    assert silenced.startswith("A comment silences what the run confirmed at train.py:14:")


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({}, [], "there is no training script in"),
        ({}, ["missing.py"], "cannot run missing.py: no such file"),
        ({"train.py": "def broken(:\n"}, ["train.py"], "cannot run train.py: syntax error"),
        ({"a.py": QUICK, "b.py": QUICK}, [], "name one: `audit dryrun SCRIPT`\n  a.py\n  b.py"),
        ({"a.py": QUICK}, ["--gpu", "a1000"], "`--gpu` takes a size"),
        ({"a.py": QUICK}, ["--max-ram", "lots"], "`--max-ram` takes a size"),
        ({"a.py": QUICK}, ["--python", "no-such-python"], "not a program that can be run"),
    ],
)
def test_wrong_usage_is_status_2(audit, project, files, arguments, message):
    for name, source in files.items():
        write(project, source, name)
    done = audit("dryrun", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert not (project / "audit.html").exists()


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("print('loading'); 1 / 0", [], ["crashed before its first step", "ZeroDivisionError at train.py:1"]),
        ("while True: pass", ["--timeout", "1"], ["timed out", "ended after 1 s"]),
        ("import time; x = b'x' * (99 << 20); time.sleep(999)", ["--max-ram", "50MiB"], ["more than 50 MiB of RAM"]),
    ],
)
def test_a_run_that_does_not_complete_is_status_3(audit, project, source, options, words):
    write(project, source)
    done = audit("dryrun", "train.py", *options)
    assert done.returncode == 3
    assert [each for each in words if each not in done.stdout] == []
    assert not processes_in(project)


def test_arguments_after_the_dashes_are_the_scripts(audit, project):
    write(project, QUICK)
    for start in ([], ["train.py"], ["--command", "python train.py"]):
        done = audit("dryrun", *start, "--format", "json", "--", "data", "--steps", "--", "a b")
        assert json.loads(done.stdout)["run"]["error"] == "given ['data', '--steps', '--', 'a b']"


def test_the_default_page_replaces_only_its_own(audit, project):
    write(project, QUICK)
    write(project, "<p>the accountant's</p>", "audit.html")
    for _ in range(2):
        assert audit("dryrun").stderr == f"HTML audit: {project / 'audit-2.html'}\n"
    assert (project / "audit.html").read_text() == "<p>the accountant's</p>"


def test_a_terminal_shows_progress_and_ctrl_c_still_gives_a_report(project):
    write(project, "import os, time; os.fork(); time.sleep(1000)")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with subprocess.Popen(
        [AUDIT, "dryrun", "train.py", "--format", "json"],
        cwd=project,
        env={**os.environ, "TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        os.close(terminal)
        shown = b""
        while b"Running train.py: starting" not in shown:
            shown += os.read(screen, 4096)
        wait_until(lambda: len(processes_in(project)) == 4)  # the auditor, its guardian and the job
        command.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):  # the end of a terminal's output is an error on Linux
            while os.read(screen, 4096):
                pass
        run = json.load(command.stdout)["run"]
    os.close(screen)
    assert (command.returncode, run["stopped_by"], run["reason"]) == (3, "interrupt", "The run was interrupted.")
    assert not processes_in(project)


def test_a_wrapper_cannot_stop_the_users_ray(tmp_path):
    ray = write(tmp_path, "#!/bin/sh\nexit 7\n", "tools/ray")
    ray.chmod(0o755)
    script = write(tmp_path, "import sys")
    command = "ray stop --force && ! ray job submit && python train.py"
    run, _ = run_job(script, command=command, environ={"PATH": f"{ray.parent}:{os.environ['PATH']}"})
    assert run.outcome == "completed", run.error
