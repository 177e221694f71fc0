"""Measures the memory of the job's process tree as PSS, which counts a shared page once."""

import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from auditor.probe.file_names import portable, printable

# Reading PSS walks a process's page tables. It gets at most this share of the time.
_SAMPLING_SHARE = 0.02
_SHORTEST_INTERVAL = 0.25
_DEFAULT_CAP_SHARE = 0.9
_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Member:
    pid: int
    parent_pid: int
    command: str
    # None where the system has no such figure.
    pss_bytes: int | None


class TreeMemory:
    def __init__(self) -> None:
        # The tree at one moment: the fullest one seen, unless `settle` chose it.
        self.members: list[Member] = []
        self.latest_bytes = 0
        self._due = 0.0

    @property
    def total_bytes(self) -> int | None:
        return _total(self.members)

    def exceeds(self, cap: int, processes: Sequence[psutil.Process]) -> bool:
        """Samples when one is due. RSS is cheap and never below PSS, so it says when to look at once."""
        resident = 0
        for process in processes:
            with suppress(psutil.Error):
                resident += process.memory_info().rss
        if resident <= cap and time.monotonic() < self._due:
            return False
        started = time.monotonic()
        members = _measure(processes)
        self._due = time.monotonic() + max(_SHORTEST_INTERVAL, (time.monotonic() - started) / _SAMPLING_SHARE)
        self.latest_bytes = _total(members) or resident
        if (_total(members) or 0, len(members)) >= (self.total_bytes or 0, len(self.members)):
            self.members = members
        return self.latest_bytes > cap

    def settle(self, processes: Sequence[psutil.Process]) -> None:
        """Measure a tree that stands still after its last step."""
        self.members = _measure(processes)
        self.latest_bytes = self.total_bytes or self.latest_bytes


def default_cap() -> int:
    """Most of what is free now, on the machine and in this container."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError, KeyError):
        used = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        free = min(free, int((_CGROUP / "memory.max").read_text()) - int(used["anon"]))
    return int(free * _DEFAULT_CAP_SHARE)


def _measure(processes: Sequence[psutil.Process]) -> list[Member]:
    members = []
    for process in processes:
        with suppress(psutil.Error):
            command = printable(shlex.join(map(portable, process.cmdline())))
            members.append(Member(process.pid, process.ppid(), command, _pss(process)))
    return members


def _pss(process: psutil.Process) -> int | None:
    try:
        return getattr(process.memory_full_info(), "pss", None)
    except psutil.AccessDenied:
        return None


def _total(members: Sequence[Member]) -> int | None:
    return sum(member.pss_bytes or 0 for member in members) or None
