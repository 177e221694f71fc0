"""Runs a command, and measures its wall time, CPU time and the PSS of its process tree."""

import compileall
import ctypes
import importlib.util
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

SAMPLE_SECONDS = 0.05
_ADOPT_ORPHANS = 36


class NotComparable(Exception):
    """A run did not do the work that it is being timed for."""


@dataclass(frozen=True)
class Measurement:
    status: int
    stdout: str
    stderr: str
    seconds: float
    cpu_seconds: float
    # PSS in bytes by process id, at each moment that was sampled.
    samples: list[dict[int, int]]

    def peak_pss(self, only: set[int] | None = None) -> int:
        return max(sum(pss for pid, pss in sample.items() if only is None or pid in only) for sample in self.samples)


def measure(command: Sequence[str], *, cwd: Path, environment: Mapping[str, str], memory: bool = True) -> Measurement:
    """The wall time ends with the command. The CPU time includes ranks that outlive it, as Lightning's do."""
    ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    samples: list[dict[int, int]] = []
    ended = threading.Event()

    def sample(root: psutil.Process) -> None:
        while memory and not ended.wait(SAMPLE_SECONDS):
            samples.append(_tree_pss(root))

    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        cpu_before, started = _children_cpu_seconds(), time.perf_counter()
        with subprocess.Popen(
            command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        ) as process:
            sampler = threading.Thread(target=sample, args=(psutil.Process(process.pid),), daemon=True)
            sampler.start()
            status = process.wait()
        seconds = time.perf_counter() - started
        ended.set()
        sampler.join()
        with suppress(ChildProcessError):
            while True:
                os.wait()
        stdout.seek(0)
        stderr.seek(0)
        return Measurement(status, stdout.read(), stderr.read(), seconds, _children_cpu_seconds() - cpu_before, samples)


def compile_auditor() -> None:
    """pip does this for an ordinary install, as it did for torch, and not for an editable one."""
    for package in ("auditor", "auditor_rules"):
        spec = importlib.util.find_spec(package)
        if spec is None:
            raise NotComparable(f"training-auditor is not installed in {sys.executable}")
        for folder in spec.submodule_search_locations or ():
            compileall.compile_dir(folder, quiet=2)


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _tree_pss(root: psutil.Process) -> dict[int, int]:
    sizes = {}
    with suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                sizes[process.pid] = process.memory_full_info().pss
    return sizes
