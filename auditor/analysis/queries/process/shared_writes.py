"""Files that several ranks write, and trackers that several ranks start."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from msgspec import Struct

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.rank_conditions import FIRST_ON_LATER_NODE, OTHER_RANK
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.process.lockstep import Sync, partners, rank_guard_of, side_of, syncs
from auditor.analysis.queries.process.write_hazards import SLIGHT, Hazard, hazard_of, is_after_a_step
from auditor.analysis.queries.reach import reach
from auditor.analysis.queries.unfollowed import unfollowed_that_may
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.files import Filled, Written
from auditor.analysis.timeline.events.models import Backward
from auditor.analysis.timeline.events.ranks import Cause, Decided, MultiProcess
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.model.finding import Doubt, Harm, Location

_CODE = (".py", ".ipynb")
# As Lightning and Transformers name theirs.
_HOOK = re.compile(r"\w+\.(on_\w+_(start|end|begin)|(training|validation|test)_(step|epoch_end))")
# Tests by which the author has chosen who writes, even if a flag can bypass them, or that may differ by rank.
_PICKS_RANKS: tuple[Cause, ...] = ("rank", "hint", "state", "emptiness")


class SharedWrite(Struct):
    write: Written
    scenario: Scenario
    hazard: Hazard
    doubts: set[Doubt]
    # It is one rank on each node that writes, under this test of the local rank.
    guard: Decided | None = None
    # What starts the job on several nodes, if anything is seen to.
    nodes: Location | None = None
    # The first of the writes that one guard would mend together.
    cause: Location | None = None

    @property
    def harm(self) -> Harm:
        return "slight" if self.hazard in SLIGHT else "real"


def shared_writes(timeline: Timeline) -> Iterator[SharedWrite]:
    if not (timeline.of(Written) and timeline.when_several_ranks):
        return
    fills: defaultdict[Written, list[Filled]] = defaultdict(list)
    for fill in timeline.of(Filled):
        fills[fill.file].append(fill)
    causes: dict[Hashable, Location] = {}
    every = syncs(timeline)
    for write in _unordered_writes(timeline, every):
        by_all = side_of(write.guard, timeline) == "both" or write.target.but_first
        found = (_by_every_rank if by_all else _by_every_node)(write, fills[write], timeline)
        if found and _is_worth_telling(found, timeline, every):
            found.cause = causes.setdefault(_block_of(found, timeline), write.at)
            yield found


def _unordered_writes(timeline: Timeline, every: list[Sync]) -> Iterator[Written]:
    pairs = partners([sync for sync in every if sync.side in ("first", "others")])
    for write in timeline.of(Written):
        # Between paired barriers, the others find the first rank's work done.
        is_ordered = any(others.event.precedes(write) and write.precedes(first.event) for first, others in pairs)
        is_by_one = side_of(write.guard, timeline) == "others" and not write.target.but_first
        if not (is_ordered or is_by_one or write.context.nearest("thread")):
            yield write


def _by_every_rank(write: Written, fills: Sequence[Filled], timeline: Timeline) -> SharedWrite | None:
    scenario = timeline.on_several_ranks(write, OTHER_RANK)
    if not scenario or _is_under(write, _PICKS_RANKS, timeline):
        return None
    by_all = [fill for fill in fills if _is_made_by_others(fill, scenario.when, timeline)]
    if not (hazard := hazard_of(timeline, write, by_all)):
        return None
    # A file that is opened by all does harm only through what they put into it.
    deeds: Sequence[Event] = by_all if by_all and write.kind in ("append", "events") else [write]
    may_be_guarded = all(_is_under(deed, ("untraced",), timeline) for deed in deeds)
    doubts = _doubts(write, scenario, timeline) | doubt("unknown-value", may_be_guarded)
    return SharedWrite(write, scenario, hazard, doubts)


def _is_made_by_others(fill: Filled, when: Condition, timeline: Timeline) -> bool:
    is_reached = side_of(fill.guard, timeline) == "both" or fill.file.target.but_first
    return is_reached and bool(fill.guard & when) and not _is_under(fill, _PICKS_RANKS, timeline)


def _by_every_node(write: Written, fills: Sequence[Filled], timeline: Timeline) -> SharedWrite | None:
    """Data and caches are rightly prepared once on each node. Checkpoints and runs exist once in the job."""
    hazard = hazard_of(timeline, write, fills)
    if not (hazard == "runs" or (hazard == "checkpoint" and is_after_a_step(timeline, write))):
        return None
    scenario = timeline.on_several_ranks(write, FIRST_ON_LATER_NODE)
    guard = rank_guard_of(write, timeline) if scenario else None
    if not scenario or not guard or guard.once_per_node or _is_under(write, _PICKS_RANKS[1:], timeline):
        return None
    places = [event.at for event in timeline.of(MultiProcess) if event.several_nodes]
    nodes = next(iter([*places, *(launch.location for launch in timeline.launches if launch.several_nodes)]), None)
    if not nodes and (timeline.library or not _tells_the_ranks_apart(timeline)):
        return None
    doubts = _doubts(write, scenario, timeline) | doubt("not-launched", not nodes) | doubt("guessed", guard.guessed)
    return SharedWrite(write, scenario, hazard, doubts | {"conditional"}, guard, nodes)


def _doubts(write: Written, scenario: Scenario, timeline: Timeline) -> set[Doubt]:
    return reach(timeline, write, scenario) | doubt(
        "unknown-value", write.safe_in_newest or _may_differ(write, timeline)
    )


def _may_differ(write: Written, timeline: Timeline) -> bool:
    """An attribute that was set out of sight is a setting, unless the project's code may have put the rank in it."""
    if write.target.tracing != "to an attribute":
        return write.target.tracing == "lost"
    return any(one.functions for one in unfollowed_that_may(timeline, "reads-rank", write.guard, before=write))


def _is_worth_telling(found: SharedWrite, timeline: Timeline, every: list[Sync]) -> bool:
    if "one-process" in found.doubts or (found.harm == "slight" and "unknown-value" in found.doubts):
        return False
    if timeline.library:
        return found.guard is not None or _is_run_by_all(found.write, timeline, every)
    evidence = timeline.of(MultiProcess)
    if "ranks-implied" not in found.doubts:
        return any(event.at.path.endswith(_CODE) for event in evidence)  # a README may start the wrong script
    # Many scripts make an `Accelerator` just to pick a device, or inherit a test of `LOCAL_RANK` from a sibling.
    can_start_ranks = any(not event.circumstantial for event in evidence)
    knows_of_ranks = can_start_ranks and any(decided.cause == "rank" for decided in timeline.of(Decided))
    return (timeline.trains or knows_of_ranks) and not found.scenario.evidence.at.path.endswith(".ipynb")


def _block_of(found: SharedWrite, timeline: Timeline) -> Hashable:
    """One function's writes in the same loop, or on the same side of the training. A folder has a fix of its own."""
    write = found.write
    function, inner = write.context.nearest("call", "import"), write.context.nearest("call", "import", "loop")
    block = inner.site.location if inner and inner.kind == "loop" else is_after_a_step(timeline, write)
    kind = write.kind if write.kind in ("folder", "tracker", "events") else None
    return write.at.path, function and function.name, block, kind, found.harm, found.guard and found.guard.test_at


def _tells_the_ranks_apart(timeline: Timeline) -> bool:
    """A script that reads its global rank besides its local one is written for several nodes."""
    return any(event.reads_global_rank for event in timeline.of(MultiProcess))


def _is_under(event: Event, causes: tuple[Cause, ...], timeline: Timeline) -> bool:
    return any(decided.cause in causes and _governs(decided, event) for decided in timeline.of(Decided))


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
