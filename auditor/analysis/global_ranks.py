"""GPUs that are chosen by the rank among all nodes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from auditor.analysis.device_events import DeviceNamed, RankDeclared
from auditor.analysis.devices import depends_on_rank, indices
from auditor.analysis.events import Event, ModelLoaded, MultiProcess
from auditor.analysis.timeline import Scenario, Timeline
from auditor.analysis.values import Rank, RankRead, Unknown, Value, options, words_in
from auditor.model.finding import Location

GLOBAL, LOCAL = Rank("global"), Rank("local")
# A bare `rank` is as often the index that `spawn` passes.
_SURELY_GLOBAL = ("global_rank", "world_rank", "process_index")
_LOOPBACK = re.compile(r"localhost|127\.0\.0\.1")


@dataclass(frozen=True)
class GlobalIndex:
    """One expression that names a GPU by the global rank."""

    event: Event
    scenario: Scenario
    # From where the rank was read to the expression itself. Empty if the script computes the rank.
    trail: tuple[RankRead, ...]

    @property
    def at(self) -> Location:
        return place_of(self.trail[-1]) if self.trail else self.event.at

    @property
    def source(self) -> Location | None:
        return place_of(self.trail[0]) if self.trail else None


def place_of(read: RankRead) -> Location:
    return Location(read.path, *read.node.span)


def global_indices(timeline: Timeline) -> list[list[GlobalIndex]]:
    """Grouped by cause. Where the job has the local rank too, each is a slip of its own."""
    found: dict[Location, GlobalIndex] = {}
    named = _named(timeline)
    for event, device in named:
        for when, index in indices(device):
            if _is_global(timeline, event, index) and (scenario := timeline.on_several_ranks(event, when)):
                each = GlobalIndex(event, scenario, index.trail if isinstance(index, Rank) else ())
                found.setdefault(each.at, each)
    knows_better = any(index == LOCAL for _, device in named for _, index in indices(device)) or any(
        evidence.sets_local_rank and not evidence.firm for evidence in timeline.of(MultiProcess)
    )
    by_cause: defaultdict[Location | None, list[GlobalIndex]] = defaultdict(list)
    for each in found.values():
        by_cause[each.at if knows_better and each.trail else each.source].append(each)
    return list(by_cause.values())


def tied_to_one_node(timeline: Timeline) -> RankDeclared | None:
    """The group whose ranks meet at a loopback address."""
    groups = timeline.of(RankDeclared)
    return groups[0] if groups and all(_LOOPBACK.search(words_in(one.address)) for one in groups) else None


def _named(timeline: Timeline) -> list[tuple[Event, Value]]:
    named = [
        *timeline.devices_named,
        *((event, event.device) for event in timeline.of(DeviceNamed)),
        *((event, event.device_map) for event in timeline.of(ModelLoaded)),
    ]
    return sorted(named, key=lambda pair: pair[0].moment.order)


def _is_global(timeline: Timeline, event: Event, index: Value) -> bool:
    declared = list(_declared(timeline, event))
    # A script that gives the group its local rank runs on one node, where the two are equal.
    if LOCAL in declared:
        return False
    computed = [rank for rank in declared if isinstance(rank, Unknown) and rank.sources and depends_on_rank(rank)]
    if event.context.nearest("process") and not computed:
        return False
    if isinstance(index, Unknown):
        return index in computed or (index.name in _SURELY_GLOBAL and index.owner is not None)
    return index == GLOBAL


def _declared(timeline: Timeline, event: Event) -> Iterator[Value]:
    for group in timeline.of(RankDeclared):
        if timeline.share_a_process(event, group):
            yield from (rank for when, rank in options(group.rank) if when & group.guard & event.guard)
