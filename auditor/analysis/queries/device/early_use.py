"""CUDA work that lands on GPU 0 because the rank's device is not selected."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from auditor.analysis.domain.conditions import LOCAL_RANK_ZERO, Condition
from auditor.analysis.domain.devices import placements
from auditor.analysis.domain.values import DefaultIndex, Device, Value, options
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.device.library_code import is_far_fetched, outermost_call
from auditor.analysis.queries.device.selections import (
    is_set_up_by_a_library,
    may_be_selected_unseen,
    selects_on_some_path,
)
from auditor.analysis.queries.reach import reach
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.device import CudaUsed, DeviceScopeMade, DeviceSelected, NoSelectionNearby
from auditor.analysis.timeline.events.ranks import GroupStarted
from auditor.analysis.timeline.evidence import Link
from auditor.analysis.timeline.timeline import Scenario, Timeline, asked_once
from auditor.model.finding import Doubt, Harm, Location

E = TypeVar("E", bound=Event)


@dataclass(frozen=True)
class EarlyUse(Generic[E]):
    use: E
    scenario: Scenario
    doubts: set[Doubt]
    # The selection that comes too late, if the process makes one.
    selection: DeviceSelected | None = None
    # The `current_device()` call that was made too early, if that is how the device was named.
    stale_read: Event | None = None
    # The selection to move up, or the place that lacks one. None if each use must be mended by itself.
    cause: Location | None = None

    @property
    def first(self) -> Event:
        """What a selection would have to come before."""
        return self.stale_read or self.use

    @property
    def harm(self) -> Harm:
        return "slight" if isinstance(self.use, CudaUsed) and self.use.depends_on_the_machine else "real"

    @property
    def links(self) -> list[Link]:
        links = []
        if self.stale_read and self.stale_read.at != self.use.at:
            links.append(Link(self.stale_read, "the current device is read before it is selected, so this is 0"))
        if self.selection:
            links.append(Link(self.selection, f"{self.selection.by} selects the rank's device only here"))
        return links


@asked_once
def early_uses(timeline: Timeline) -> Iterator[EarlyUse[CudaUsed]]:
    """On the main thread of each rank."""
    reads: set[Event | None] = set()
    for use in timeline.of(CudaUsed):
        in_thread = use.context.nearest("thread")
        early = lands_on_gpu_zero(timeline, use, use.device) if use.effect == "context" and not in_thread else None
        if not early or (use.only and early.scenario.hypothetical) or is_far_fetched(timeline, use, early.scenario):
            continue
        if use.unless == "any-context" and _has_a_context(timeline, use, early.scenario.when):
            continue
        # An index that was read too early is one fault, however often it is used.
        if not early.stale_read or early.stale_read not in reads:
            reads.add(early.stale_read)
            yield early


def lands_on_gpu_zero(timeline: Timeline, use: E, device: Value) -> EarlyUse[E] | None:
    found = placements(device)
    when = ((found["current"] & use.unselected) | found["stale"]) & ~LOCAL_RANK_ZERO
    if not when or not (scenario := timeline.on_several_ranks(use, when)):
        return None
    read = _stale_read(device, scenario.when)
    first = read or use
    selection = next((one for one in timeline.selections(use, scenario.when) if first.precedes(one)), None)
    if selection and not selection.device and _selects_earlier_on_another_path(timeline, first):
        return None
    if selection:
        scenario = timeline.on_several_ranks(use, when & selection.guard) or scenario
    elif selects_on_some_path(timeline, use) or is_set_up_by_a_library(timeline, use):
        return None
    doubts = reach(timeline, use, scenario) | doubt("conditional", isinstance(use, CudaUsed) and use.only)
    doubts |= doubt("unfollowed", may_be_selected_unseen(timeline, scenario.when, first))
    return EarlyUse(use, scenario, doubts, selection, read, _cause(timeline, first, selection))


def uses_inside_setup(timeline: Timeline) -> Iterator[EarlyUse[CudaUsed]]:
    """A library function that starts the group and selects the device does not expect its caller to have."""
    setups = {outermost_call(group) for group in timeline.of(GroupStarted)}
    for use in timeline.of(CudaUsed):
        call = outermost_call(use)
        if call not in setups or not use.allocates or use.context.nearest("thread"):
            continue
        selections = (one for one in timeline.of(DeviceSelected) if outermost_call(one) is call)
        selection = next((one for one in selections if one.guard & use.guard), None)
        # A wrapper that selects the device in passing says nothing of what came before it.
        if selection and use.precedes(selection) and selection.device:
            when = placements(use.device)["current"] & selection.guard & ~LOCAL_RANK_ZERO
            if scenario := timeline.on_several_ranks(use, when):
                yield EarlyUse(use, scenario, reach(timeline, use, scenario), selection, cause=selection.at)


def groups_without_selection(timeline: Timeline) -> Iterator[EarlyUse[GroupStarted]]:
    """NCCL groups of a job that never selects a device, or of a library in which no file does."""
    if timeline.library and (timeline.of(DeviceSelected) or not timeline.of(NoSelectionNearby)):
        return
    for group in timeline.of(GroupStarted):
        scenario = timeline.on_several_ranks(group, group.nccl if timeline.library else group.nccl & group.unselected)
        if not scenario or selects_on_some_path(timeline, group) or is_set_up_by_a_library(timeline, group):
            continue
        doubts = reach(timeline, group, scenario) | doubt("unfollowed", may_be_selected_unseen(timeline, scenario.when))
        # With no use in sight and no other rank, nothing is left of the fault.
        if "one-process" not in doubts:
            yield EarlyUse(group, scenario, doubts | {"conditional"}, cause=group.at)


def unentered_scopes(timeline: Timeline) -> list[Link]:
    """Calls that look like a selection and are none."""
    if any(selection.temporary for selection in timeline.of(DeviceSelected)):
        return []
    message = "only builds a context manager, which selects nothing without `with`"
    return [Link(scope, message) for scope in timeline.of(DeviceScopeMade)[:1]]


def _cause(timeline: Timeline, first: Event, selection: DeviceSelected | None) -> Location | None:
    """Neither Lightning's selection nor one that follows the imports can be moved up far enough."""
    if first.context.nearest("import") or (selection and selection.by_lightning):
        return first.at
    groups = (group for group in timeline.of(GroupStarted) if group.guard & first.guard)
    return next((one.at for one in ([selection] if selection else groups)), None)


def _has_a_context(timeline: Timeline, use: CudaUsed, when: Condition) -> bool:
    return any(
        other.allocates and other.precedes(use) and timeline.share_a_process(use, other) and when.implies(other.guard)
        for other in timeline.of(CudaUsed)
    )


def _selects_earlier_on_another_path(timeline: Timeline, event: Event) -> bool:
    """The script has its own `set_device` in time, and skips it on purpose. A framework's later one is incidental."""
    return any(
        one.device and one.precedes(event) and timeline.on_several_ranks(one) for one in timeline.selections(event)
    )


def _stale_read(device: Value, when: Condition) -> Event | None:
    for condition, option in options(device):
        if isinstance(option, Device) and isinstance(option.index, DefaultIndex) and condition & when:
            return option.index.read
    return None
