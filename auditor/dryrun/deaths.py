"""Finds the ranks that ended in failure with no exception to show: killed, aborted, or exited with a status."""

import math
import signal
from collections.abc import Set
from dataclasses import dataclass

from auditor.dryrun.journals import Journal, Journals
from auditor.dryrun.running import Exit, RunningJob
from auditor.model.collectives import Departed
from auditor.model.probe_events import Failed, Seen
from auditor.probe.shared_names import CHILD_FAILED, JOINED


@dataclass(frozen=True)
class Death:
    rank: int
    # Negative for a signal. None where its parent is no Python process.
    status: int | None = None
    # When its parent learned of it.
    time: float = math.inf


def find_deaths(job: RunningJob, journals: Journals, alive: Set[int]) -> list[Death]:
    """Earliest first, since a launcher answers one death by killing the other ranks."""
    ranks = journals.ranks()
    gone = [journals.by_pid[pid] for pid in ranks if pid not in alive]
    if not gone or list(ranks) == [job.pid]:
        return []
    reports = (event for event in journals.all(Seen) if event.topic == CHILD_FAILED)
    exits = {event.fields["child"]: Exit(event.fields["status"], event.time) for event in reports} | job.failed
    deaths = []
    for journal in filter(_is_missed, gone):
        rank, ending = ranks[journal.pid].rank, exits.get(journal.pid)
        if ending is None:
            if any(event.topic == JOINED for event in journal.all(Seen)) and not exit_of(journal):
                deaths.append(Death(rank))
        # A job that ends well may have dismissed its own servers.
        elif (ending.status, job.status) != (-signal.SIGTERM, 0):
            deaths.append(Death(rank, ending.status, ending.time))
    return sorted(deaths, key=lambda death: (death.time, death.rank))


def exit_of(journal: Journal) -> Departed | None:
    return next((event for event in journal.all(Departed) if event.how == "exit"), None)


def _is_missed(journal: Journal) -> bool:
    """`torch.multiprocessing` also starts helpers, which are numbered like ranks and may be killed at will."""
    takes_part = journal.steps > 0 or (journal.claim is not None and journal.claim.world_size is not None)
    return takes_part and not journal.last(Failed)
