"""Watches a running job until there is a reason to end it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from auditor.dryrun.deaths import Death, exit_of, find_deaths
from auditor.dryrun.hangs import HangWatch
from auditor.dryrun.host_memory import TreeMemory
from auditor.dryrun.journals import Journals
from auditor.dryrun.nvml import GpuSampler
from auditor.dryrun.running import RunningJob
from auditor.dryrun.scratch import Scratch
from auditor.model.collectives import Hang
from auditor.model.probe_events import Failed

POLL_SECONDS = 0.1
GPU_SAMPLE_SECONDS = 0.25
# How long a launcher gets to notice a rank's crash by itself.
CRASH_GRACE_SECONDS = 3.0
# How long the other ranks get to take a step after one has finished. A parameter server never takes any.
STRAGGLER_SECONDS = 60.0

Ending = Literal[
    "finished", "stragglers", "exited", "rank-failed", "timeout", "interrupt", "ram-cap", "disk-full", "diverged"
]


@dataclass(frozen=True)
class Progress:
    seconds: float
    ranks: int
    # The steps that every rank has ended, and the steps asked for.
    step: int
    steps: int
    memory_bytes: int
    # The name of a named job.
    job: str | None = None


@dataclass(frozen=True)
class Limits:
    steps: int
    seconds: float
    memory_bytes: int


class Supervisor:
    def __init__(
        self, job: RunningJob, journals: Journals, scratch: Scratch, limits: Limits, gpus: GpuSampler | None
    ) -> None:
        self.job = job
        self.journals = journals
        self.scratch = scratch
        self.limits = limits
        self.gpus = gpus
        self._started = time.monotonic()
        # As of the latest look at the job.
        self.seconds = 0.0
        self._first_seen: dict[object, float] = {}
        self._gpus_due = 0.0
        self._hangs = HangWatch(journals, limits.steps)
        self.memory = TreeMemory()
        # Set when the ending is `diverged`.
        self.hang: Hang | None = None
        self.deaths: list[Death] = []

    def watch(self, signals: list[int], on_progress: Callable[[Progress], None] | None) -> Ending:
        while True:
            self.seconds = time.monotonic() - self._started
            # In this order, the journals are complete for every process that is seen to have ended.
            status = self.job.status
            processes = self.job.processes()
            self.journals.refresh()
            pids = {process.pid for process in processes}
            ending = self._ending(status, pids)
            if ending in ("finished", "stragglers"):
                self.memory.settle(self.job.processes())
            elif self.memory.exceeds(self.limits.memory_bytes, processes):
                ending = ending or "ram-cap"
            if self.gpus and pids and (ending or self.seconds >= self._gpus_due):
                self.gpus.sample(pids)
                self._gpus_due = self.seconds + GPU_SAMPLE_SECONDS
            if on_progress:
                on_progress(self._progress())
            if ending or signals:
                return ending or "interrupt"
            time.sleep(POLL_SECONDS)

    def _ending(self, status: int | None, alive: set[int]) -> Ending | None:
        self.deaths = find_deaths(self.job, self.journals, alive)
        ending = self._own_ending(status, alive)
        has_ended_well = ending == "finished" or (ending == "exited" and status == 0)
        # With lines missing from the journals, no other ending can be believed.
        if self.scratch.lost_records or (self.scratch.is_nearly_full and not has_ended_well):
            return "disk-full"
        # Gloo turns many a hang into a crash, so any ending may be one.
        self.hang = self._hangs.look(alive, self.seconds, last=ending is not None)
        if self.hang:
            return "diverged"
        return "finished" if ending is None and self._hangs.held_by_the_stop else ending

    def _own_ending(self, status: int | None, alive: set[int]) -> Ending | None:
        ranks = [self.journals.by_pid[pid] for pid in self.journals.ranks()]
        finished = [rank for rank in ranks if rank.steps >= self.limits.steps]
        working = [rank for rank in ranks if rank.pid in alive and rank not in finished]
        # A shell script may leave its ranks running in the background.
        if status is not None and (status != 0 or not (working or finished)):
            return "exited"
        if self.deaths or any(rank.last(Failed) for rank in ranks):
            return "rank-failed" if self._has_lasted("failure", CRASH_GRACE_SECONDS) else None
        if finished and not working and len(ranks) >= self.journals.expected_ranks():
            # A rank that has left without a word may have been killed, which its launcher is about to say.
            is_certain = all(rank in finished or exit_of(rank) for rank in ranks)
            return "finished" if is_certain or self._has_lasted("silent exit", CRASH_GRACE_SECONDS) else None
        if finished and self._has_lasted(sum(rank.steps for rank in ranks), STRAGGLER_SECONDS):
            return "stragglers"
        return "timeout" if self.seconds >= self.limits.seconds else None

    def _has_lasted(self, state: object, seconds: float) -> bool:
        return self.seconds - self._first_seen.setdefault(state, self.seconds) >= seconds

    def _progress(self) -> Progress:
        steps = [self.journals.by_pid[pid].steps for pid in self.journals.ranks()]
        return Progress(self.seconds, len(steps), min(steps, default=0), self.limits.steps, self.memory.latest_bytes)
