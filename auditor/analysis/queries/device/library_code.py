"""What the device rules can say of code that no job reaches, or that nothing shows to be run by several ranks."""

import re
from collections.abc import Iterator

from auditor.analysis.domain.conditions import LOCAL_RANK_ZERO, Condition
from auditor.analysis.domain.devices import placements
from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.device import CudaUsed, DeviceSelected, NoSelectionNearby, RanksNearby
from auditor.analysis.timeline.events.ranks import GroupStarted
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.model.finding import Location

_TESTS = re.compile(r"(^|/)(tests?|testing)/|(^|/)(test_[^/]*|[^/]*_test|conftest)\.py$")


def is_a_test(path: str) -> bool:
    return bool(_TESTS.search(path))


def on_ranks_or_near_them(timeline: Timeline, event: Event, when: Condition) -> Scenario | None:
    """Library code need not mention ranks to be run by them. That is a hypothetical scenario."""
    if timeline.library and is_a_test(outermost_call(event).site.path):
        return None  # the test runner calls it, in one process
    if scenario := timeline.on_several_ranks(event, when):
        return scenario
    for nearby in timeline.of(RanksNearby) if timeline.library else ():
        if (both := when & event.guard & nearby.guard).is_plausible:
            return Scenario(both, nearby, "bare")
    return None


def outermost_call(event: Event) -> Context:
    """In library code, only the events of one such call are in a real order."""
    *inner, root = event.context.outwards()
    return inner[-1] if inner else root


def line_in_own_file(timeline: Timeline, event: Event) -> Location | None:
    """The last call in a library's own file on the way to an event in another."""
    own = outermost_call(event).site.path
    if not timeline.library or event.at.path == own:
        return None
    calls = (context.site for context in event.context.enclosing("call"))
    return next((site.location for site in calls if site.path == own), None)


def uses_inside_setup(timeline: Timeline) -> Iterator[tuple[CudaUsed, Scenario, DeviceSelected]]:
    """A library function that starts the group and selects the device does not expect its caller to have."""
    setups = {outermost_call(group) for group in timeline.of(GroupStarted)}
    for use in timeline.of(CudaUsed):
        call = outermost_call(use)
        if call not in setups or not use.allocates or use.context.nearest("thread"):
            continue
        selections = [
            one for one in timeline.of(DeviceSelected) if outermost_call(one) is call and one.guard & use.guard
        ]
        # A wrapper that selects the device in passing says nothing of what came before it.
        if selections and use.precedes(selections[0]) and selections[0].device:
            when = placements(use.device)["current"] & selections[0].guard & ~LOCAL_RANK_ZERO
            if scenario := timeline.on_several_ranks(use, when):
                yield use, scenario, selections[0]


def groups_without_selection(timeline: Timeline) -> Iterator[tuple[GroupStarted, Scenario]]:
    """NCCL groups of a library in which no file selects a device."""
    if timeline.of(NoSelectionNearby) and not timeline.of(DeviceSelected):
        for group in timeline.of(GroupStarted):
            if scenario := timeline.on_several_ranks(group, group.nccl):
                yield group, scenario
