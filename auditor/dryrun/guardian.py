"""The process between the auditor and the job, whose one duty is that nothing of the job outlives the run.

It adopts the job's orphans, so that its descendants are the whole job, and ends them when its standard input closes.
That happens even if the auditor is killed outright. It reads one JSON line of orders and reports in JSON lines on
standard output. The job's output goes to standard error.
"""

import json
import os
import select
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from auditor.dryrun import landlock

_ADOPT_ORPHANS = 36
_POLL_SECONDS = 0.05
# These remove the job's semaphores and shared memory once the rest has gone, then exit.
_JANITORS = ("multiprocessing.resource_tracker", "torch_shm_manager")
_JANITOR_SECONDS = 2
# A process that is stuck in a driver cannot be killed until it comes out.
_PATIENCE_SECONDS = 20


def main() -> None:
    orders = json.loads(sys.stdin.buffer.readline())
    if sys.platform == "linux":
        with suppress(OSError):
            landlock.set_process_option(_ADOPT_ORPHANS)
    try:
        job = _start(orders)
    except OSError as error:
        _report(failure=error.strerror or str(error))
        return
    known: set[psutil.Process] = set()
    try:
        while not select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            _reap(job)
            if sys.platform != "linux":
                known.update(psutil.Process().children(recursive=True))
    finally:
        end_all(lambda: [*known, *psutil.Process().children(recursive=True)])
        _reap(job)
        # The auditor says when it is leaving on purpose, and then reads the folder before it removes it.
        if not os.read(sys.stdin.fileno(), 1):
            shutil.rmtree(orders["scratch"], ignore_errors=True)


def _start(orders: dict[str, Any]) -> "subprocess.Popen[bytes]":
    def launch(restrict: Callable[[], None] | None) -> "subprocess.Popen[bytes]":
        job = subprocess.Popen(
            orders["command"],
            cwd=orders["cwd"],
            env=orders["environment"],
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            preexec_fn=restrict,
            # A job that signals its own group must not reach this process.
            process_group=0,
        )
        _report(pid=job.pid, landlock=restrict is not None)
        return job

    if orders["landlock"] and landlock.version():
        with suppress(subprocess.SubprocessError):
            return launch(lambda: landlock.restrict_writes(orders["writable"], gpus=orders["gpus"]))
    return launch(None)


def _reap(job: "subprocess.Popen[bytes]") -> None:
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == job.pid:
                job.returncode = os.waitstatus_to_exitcode(ended[1])
                _report(status=job.returncode)


def _report(**fields: object) -> None:
    with suppress(OSError):
        os.write(sys.stdout.fileno(), json.dumps(fields).encode() + b"\n")


def end_all(processes: Callable[[], list[psutil.Process]]) -> None:
    """Kill until none is left. All are stopped first, so that none reacts to another's death by saving or forking."""
    started = time.monotonic()
    while time.monotonic() - started < _PATIENCE_SECONDS and (alive := list(filter(is_alive, processes()))):
        if time.monotonic() - started < _JANITOR_SECONDS:
            alive = [process for process in alive if not _is_janitor(process)]
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for process in alive:
                with suppress(psutil.Error):
                    act(process)
        time.sleep(0.01)


def is_alive(process: psutil.Process) -> bool:
    try:
        # A killed process shows as a zombie while its other threads are still on their way out.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False


def _is_janitor(process: psutil.Process) -> bool:
    try:
        return any(name in word for word in process.cmdline() for name in _JANITORS)
    except psutil.Error:
        return False
