"""GPUs that are chosen by the rank among all nodes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

from auditor.analysis.domain.conditions import RANK_ZERO, Condition
from auditor.analysis.domain.devices import depends_on_rank, indices
from auditor.analysis.domain.values import Rank, RankRead, Unknown, Value, options, words_in
from auditor.analysis.queries.reach import reach
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.device import DeviceNamed, RankDeclared
from auditor.analysis.timeline.events.models import ModelLoaded
from auditor.analysis.timeline.events.ranks import MultiProcess
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.model.finding import Doubt, Location
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

GLOBAL, LOCAL = Rank("global"), Rank("local")
# A bare `rank` is as often the index that `spawn` passes.
_SURELY_GLOBAL = ("global_rank", "world_rank", "process_index")
_LOOPBACK = re.compile(r"localhost|127\.0\.0\.1")


class GlobalIndex(Struct, frozen=True):
    """One expression that names a GPU by the global rank."""

    event: Event
    scenario: Scenario
    # From where the rank was read to the expression itself. Empty if the script computes the rank.
    trail: tuple[RankRead, ...]
    # The arguments through which the rank gets here, from every caller.
    handovers: dict[Location, None] = {}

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
    local = _local_indices(timeline)
    for event, device in _named(timeline):
        for when, index in indices(device):
            scenario = _is_global(timeline, event, index) and timeline.on_several_ranks(event, when & ~RANK_ZERO)
            if scenario and not _is_the_branch_for_one_node(scenario, event, local):
                each = GlobalIndex(event, scenario, index.trail if isinstance(index, Rank) else ())
                found.setdefault(each.at, each).handovers.update(dict.fromkeys(_handovers(each.trail)))
    knows_better = bool(local) or any(
        evidence.sets_local_rank and not evidence.firm for evidence in timeline.of(MultiProcess)
    )
    by_cause: defaultdict[Location | None, list[GlobalIndex]] = defaultdict(list)
    for each in found.values():
        by_cause[each.at if knows_better and each.trail else each.source].append(each)
    return list(by_cause.values())


def doubts_about(timeline: Timeline, index: GlobalIndex) -> set[Doubt]:
    """On one node the two ranks are equal, so it takes a sign that the job is meant for several."""
    doubts = reach(timeline, index.event, index.scenario)
    if any(evidence.several_nodes for evidence in timeline.of(MultiProcess)):
        return doubts
    return doubts | {"conditional" if _is_meant_for_several_nodes(timeline) else "not-launched"}


def _is_meant_for_several_nodes(timeline: Timeline) -> bool:
    """A batch script that books several means to use them."""
    groups = timeline.of(RankDeclared)
    if groups and all(_LOOPBACK.search(words_in(one.address)) for one in groups):
        return False
    launches = [launch for launch in timeline.launches if launch.starts_ranks]
    booked = (dict(launch.batch or ()).get("nodes") for launch in launches)
    return any(launch.several_nodes for launch in launches) or any(nodes and nodes.count != 1 for nodes in booked)


def _local_indices(timeline: Timeline) -> list[tuple[Event, Condition]]:
    return [(event, when) for event, device in _named(timeline) for when, index in indices(device) if index == LOCAL]


def _handovers(trail: tuple[RankRead, ...]) -> Iterator[Location]:
    for read, following in pairwise(trail):
        calls = (node for node in walk([read.statement]) if isinstance(node, ir.Call))
        if following.function is not read.function and any(
            argument.value is read.node for call in calls for argument in call.arguments
        ):
            yield place_of(read)


def _named(timeline: Timeline) -> list[tuple[Event, Value]]:
    named = [
        *timeline.devices_named,
        *((event, event.device) for event in timeline.of(DeviceNamed)),
        *((event, event.device_map) for event in timeline.of(ModelLoaded)),
    ]
    return sorted(named, key=lambda pair: pair[0].moment.order)


def _is_the_branch_for_one_node(scenario: Scenario, event: Event, local: list[tuple[Event, Condition]]) -> bool:
    """The other side of a test that the scan cannot know uses the local rank, and this side never does."""
    if any(other.guard & when & scenario.when for other, when in local if other.precedes(event)):
        return False
    branch = event.context.nearest("branch")
    return any(
        (other is event or (branch and other.context.nearest("branch") is branch))
        and (other.guard & when & scenario.evidence.guard & ~scenario.when)
        for other, when in local
        if not other.guard & when & scenario.when
    )


def _is_global(timeline: Timeline, event: Event, index: Value) -> bool:
    declared = list(_declared(timeline, event))
    # A script that gives the group its local rank runs on one node, where the two are equal.
    if LOCAL in declared:
        return False
    computed = [rank for rank in declared if isinstance(rank, Unknown) and rank.sources and depends_on_rank(rank)]
    if event.context.nearest("process") and not computed:
        return False
    if isinstance(index, Unknown):
        given = index.input is not None and index in declared and not timeline.library
        return given or index in computed or (index.name in _SURELY_GLOBAL and index.owner is not None)
    return isinstance(index, Rank) and index == GLOBAL and not _is_within_a_group(index)


def _is_within_a_group(rank: Rank) -> bool:
    """`get_rank(group)`, where the group may be one node's, or the fallback of a helper that otherwise returns that."""
    helpers = [read.function for read in rank.trail if read.function and isinstance(read.statement, ir.Return)]
    results = [node.value for helper in helpers for node in walk(helper.body) if isinstance(node, ir.Return)]
    return any(
        isinstance(source, ir.Call) and last_name(source.callee) == "get_rank" and source.arguments
        for source in (*(read.node for read in rank.trail[:1]), *results)
    )


def _declared(timeline: Timeline, event: Event) -> Iterator[Value]:
    for group in timeline.of(RankDeclared):
        if timeline.share_a_process(event, group):
            yield from (rank for when, rank in options(group.rank) if when & group.guard & event.guard)
