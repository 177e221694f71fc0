"""CUDA work that lands on GPU 0 because the rank's device is not selected."""

from collections.abc import Iterator
from dataclasses import dataclass

from auditor.analysis.conditions import LOCAL_RANK_ZERO, Condition
from auditor.analysis.devices import placements
from auditor.analysis.events import CudaUsed, DeviceSelected, Event
from auditor.analysis.timeline import Link, Scenario, Timeline
from auditor.analysis.values import DefaultIndex, Device, Value, options


@dataclass(frozen=True)
class EarlyUse:
    use: Event
    scenario: Scenario
    # The selection that comes too late, if the process makes one.
    selection: DeviceSelected | None
    # The `current_device()` call that was made too early, if that is how the device was named.
    stale_read: Event | None
    # Code that the scan could not follow may have selected the device.
    unsure: bool

    @property
    def links(self) -> list[Link]:
        links = [self.scenario.link]
        if self.stale_read and self.stale_read.at != self.use.at:
            links.append(Link(self.stale_read, "the current device is read before it is selected, so this is 0"))
        if self.selection:
            links.append(Link(self.selection, f"{self.selection.by} selects the rank's device only here"))
        return links


def early_uses(timeline: Timeline) -> Iterator[EarlyUse]:
    """On the main thread of each rank."""
    for use in timeline.of(CudaUsed):
        in_thread = use.context.nearest("thread")
        if use.effect == "context" and not in_thread and (early := lands_on_gpu_zero(timeline, use, use.device)):
            yield early


def lands_on_gpu_zero(timeline: Timeline, use: Event, device: Value) -> EarlyUse | None:
    found = placements(device)
    when = ((found["current"] & use.unselected) | found["stale"]) & ~LOCAL_RANK_ZERO
    if not when or not (scenario := timeline.on_several_ranks(use, when)):
        return None
    read = _stale_read(device, scenario.when)
    first = read or use
    later = [one for one in timeline.selections(use, scenario.when) if first.precedes(one)]
    selection = later[0] if later else None
    if selection:
        scenario = timeline.on_several_ranks(use, when & selection.guard) or scenario
    elif _selects_on_another_path(timeline, use):
        return None
    doubt = first.moment.unsure | timeline.selection_hidden
    return EarlyUse(use, scenario, selection, read, unsure=scenario.when.implies(doubt))


def _selects_on_another_path(timeline: Timeline, use: Event) -> bool:
    """Then the path without a selection is taken to be deliberate: one process that drives several GPUs."""
    return any(timeline.on_several_ranks(selection) for selection in timeline.selections(use))


def _stale_read(device: Value, when: Condition) -> Event | None:
    for condition, option in options(device):
        if isinstance(option, Device) and isinstance(option.index, DefaultIndex) and condition & when:
            return option.index.read
    return None
