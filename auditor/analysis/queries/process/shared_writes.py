"""Files that several ranks write, and trackers that several ranks start."""

import re
from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.rank_conditions import FIRST_ON_LATER_NODE, OTHER_RANK
from auditor.analysis.queries.process.lockstep import Sync, partners, rank_guard_of, side_of, syncs
from auditor.analysis.queries.rank_evidence import is_hearsay, only_borrows_ranks
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.models import Backward
from auditor.analysis.timeline.events.ranks import Decided, MultiProcess, Required, Written
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.frameworks.ranks import rank_scope
from auditor.model.finding import Location
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

_CODE = (".py", ".ipynb")
_HOOK = re.compile(r"\w+\.(on_\w+_(start|end|begin)|(training|validation|test)_(step|epoch_end))")


class SharedWrite(Struct, frozen=True):
    write: Written
    scenario: Scenario
    # It is one rank on each node that writes, under this test of the local rank.
    per_node: bool = False
    guard: Decided | None = None
    # What starts the job on several nodes, if anything is seen to.
    nodes: Location | None = None


def shared_writes(timeline: Timeline) -> Iterator[SharedWrite]:
    if not (timeline.of(Written) and timeline.when_several_ranks):
        return
    every = syncs(timeline)
    pairs = partners([sync for sync in every if sync.side in ("first", "others")])
    for write in timeline.of(Written):
        # Between paired barriers, the others find the first rank's work done.
        if any(others.event.precedes(write) and write.precedes(first.event) for first, others in pairs):
            continue
        if write.context.nearest("thread") or _may_be_guarded(write, timeline) or _is_ruled_out(write, timeline):
            continue
        if _is_in_a_share_of_the_work(write):
            continue
        side = side_of(write.guard, timeline)
        if side == "others" and not write.but_first:
            continue
        by_all = side == "both" or write.but_first
        found = _by_every_rank(write, timeline, every) if by_all else _by_every_node(write, timeline)
        if found and _is_meant_for_several_ranks(found.scenario, timeline):
            yield found


def _is_meant_for_several_ranks(scenario: Scenario, timeline: Timeline) -> bool:
    """Many scripts make an `Accelerator` just to pick a device, and a README may start the wrong script."""
    if only_borrows_ranks(timeline):
        return False
    if scenario.firm:
        return any(event.at.path.endswith(_CODE) for event in timeline.of(MultiProcess))
    if is_hearsay(scenario, timeline):
        return False
    # Scripts for other frameworks inherit a test of `LOCAL_RANK` from their PyTorch siblings.
    can_start_ranks = any(not event.circumstantial for event in timeline.of(MultiProcess))
    knows_of_ranks = can_start_ranks and any(decided.cause == "rank" for decided in timeline.of(Decided))
    in_notebook = scenario.evidence.at.path.endswith(".ipynb")
    return not scenario.hypothetical and not in_notebook and (timeline.trains or knows_of_ranks or timeline.library)


def _by_every_rank(write: Written, timeline: Timeline, every: list[Sync]) -> SharedWrite | None:
    # A test of the rank that a flag can bypass shows that the author has chosen who writes.
    if any(decided.cause == "rank" and _governs(decided, write) for decided in timeline.of(Decided)):
        return None
    if timeline.library and not _is_run_by_all(write, timeline, every):
        return None
    scenario = timeline.on_several_ranks(write, OTHER_RANK)
    return SharedWrite(write, scenario) if scenario else None


def _by_every_node(write: Written, timeline: Timeline) -> SharedWrite | None:
    """Data and caches are rightly prepared once on each node. Checkpoints and runs exist once in the job."""
    is_output = write.kind == "tracker" or (write.kind == "checkpoint" and _follows_training(write, timeline))
    scenario = timeline.on_several_ranks(write, FIRST_ON_LATER_NODE) if is_output else None
    guard = rank_guard_of(write, timeline) if scenario else None
    if not scenario or not guard or guard.once_per_node:
        return None
    places = [event.at for event in timeline.of(MultiProcess) if event.several_nodes]
    nodes = next(iter([*places, *(launch.location for launch in timeline.launches if launch.several_nodes)]), None)
    if nodes or (_tells_the_ranks_apart(timeline) and not timeline.library):
        return SharedWrite(write, scenario, True, guard, nodes)
    return None


def _tells_the_ranks_apart(timeline: Timeline) -> bool:
    """A script that reads its global rank besides its local one is written for several nodes."""
    return any(event.reads_global_rank for event in timeline.of(MultiProcess))


def _follows_training(write: Written, timeline: Timeline) -> bool:
    return any(event.precedes(write) for event in timeline.of(Backward))


def _may_be_guarded(write: Written, timeline: Timeline) -> bool:
    """By a test that the scan cannot evaluate, and that may come out differently from rank to rank."""
    return any(
        decided.cause in ("hint", "state", "emptiness") and _governs(decided, write) for decided in timeline.of(Decided)
    )


def _is_in_a_share_of_the_work(write: Written) -> bool:
    """In a loop such as `for index in range(rank, count, world_size)`, each rank has items of its own."""
    loops = (context.site.node for context in write.context.enclosing("loop"))
    parts = (part for loop in loops if isinstance(loop, ir.For) for part in walk([loop.iterable]))
    return any(rank_scope(last_name(part)) for part in parts)


def _is_ruled_out(write: Written, timeline: Timeline) -> bool:
    return any(
        required.precedes(write) and (both := required.guard & write.guard) and not both & required.test
        for required in timeline.of(Required)
    )


def _governs(decided: Decided, event: Event) -> bool:
    return decided.encloses(event) or (decided.leaves and decided.precedes(event) and _is_after(decided, event))


def _is_after(decided: Decided, event: Event) -> bool:
    """In the rest of the function or the loop that the decision may leave."""
    around = decided.context.nearest("call", "loop", "main", "script")
    return around is not None and event.within(around)


def _is_run_by_all(write: Written, timeline: Timeline, every: list[Sync]) -> bool:
    """A function with unseen callers shows that all ranks run it: it trains, waits for them, or is a hook."""
    calls = write.context.enclosing("call")
    if not calls or write.kind in ("append", "remove", "folder") or calls[-1].name.startswith("test_"):
        return False
    signs = [sync.event for sync in every if sync.side == "both"]
    events: list[Event] = [*signs, *timeline.of(Backward)]
    is_hook = write.framework_has_hooks and _HOOK.fullmatch(calls[-1].name) is not None
    return is_hook or any(event.within(calls[-1]) for event in events)
