"""Follows a running job's journals until a divergence has stood long enough to report."""

import time
from collections.abc import Set

from auditor.dryrun.hangs.blame import describe
from auditor.dryrun.hangs.divergence import Wait, awaited_by, find_divergence, find_waits
from auditor.dryrun.hangs.trails import Trails
from auditor.dryrun.journals import Journal, Journals
from auditor.model.collectives import Hang
from auditor.model.probe_events import Note

# Time for a leaving rank to report an error after all, and for the others to reach their waits.
SETTLE_SECONDS = 2.0


class HangWatch:
    def __init__(self, journals: Journals, steps: int) -> None:
        self._journals = journals
        self._steps = steps
        self._ranks: dict[int, int] = {}
        self._trails = Trails({})
        self._state: object = None
        self._since = 0.0
        self._rank_died = False
        # Every rank that is short of its steps waits for one that the dry run has stopped.
        self.held_by_the_stop = False

    def look(self, alive: Set[int], seconds: float, *, last: bool = False) -> Hang | None:
        """`alive` are PIDs. `last` says that the job is over, or about to be ended."""
        trails = self._current_trails()
        if trails is None or self._rank_died:
            return None
        finished = {trail.rank for trail in trails if trail.journal.steps >= self._steps}
        working = {trail.rank for trail in trails if trail.journal.pid in alive} - finished
        waits = find_waits(trails, working)
        divergence = find_divergence(trails, waits, finished)
        held = bool(working) and all(awaited_by(rank, waits) & finished for rank in working)
        state = divergence or (waits if held else None)
        if state != self._state:
            self._state, self._since = state, seconds
        settled = seconds - self._since >= SETTLE_SECONDS
        if divergence is None:
            # Whatever the others do after a rank is killed follows from that.
            self._rank_died = any(not trail.exit and trail.calls and trail.journal.pid not in alive for trail in trails)
            if held and settled:
                self._note_held(trails, waits)
                self.held_by_the_stop = True
            return None
        if settled or (last and divergence.cause in ("mismatch", "left")):
            return describe(divergence, trails, waits, finished)
        return None

    def _current_trails(self) -> Trails | None:
        ranks = {identity.rank: pid for pid, identity in self._journals.ranks().items()}
        journals = {rank: self._journals.by_pid[pid] for rank, pid in ranks.items()}
        if len(ranks) < 2 or not self._are_one_job(list(journals.values())):
            return None
        if ranks != self._ranks:
            self._ranks, self._trails, self._rank_died = ranks, Trails(journals), False
        for trail in self._trails:
            trail.catch_up()
        return self._trails

    def _are_one_job(self, ranks: list[Journal]) -> bool:
        """A command may start several sets of ranks, and one set's calls say nothing about another's."""
        pids = {journal.pid for journal in ranks}
        began = min((journal.claim.time for journal in ranks if journal.claim), default=0)
        others = (journal for journal in self._journals if journal.claim and journal.pid not in pids)
        return all(journal.events[-1].time < began for journal in others)

    def _note_held(self, trails: Trails, waits: dict[int, Wait]) -> None:
        for rank, wait in waits.items():
            journal = trails.by_rank[rank].journal
            where = "".join(f" at {frame.path}:{frame.line}" for frame in wait.call.site.stack[-1:])
            text = (
                f"Rank {rank} took {journal.steps} of the {self._steps} steps. It was waiting in `{wait.call.name}`"
                f"{where} for a rank that the dry run had stopped, so whether they would have met is not known."
            )
            journal.add(Note(time=time.time(), text=text))
