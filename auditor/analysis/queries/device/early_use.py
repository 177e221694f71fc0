"""CUDA work that lands on GPU 0 because the rank's device is not selected."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from auditor.analysis.domain.conditions import LOCAL_RANK_ZERO, NEVER, Condition
from auditor.analysis.domain.devices import placements
from auditor.analysis.domain.values import DefaultIndex, Device, Value, options
from auditor.analysis.queries.rank_evidence import is_far_fetched
from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.device import CudaUsed, DeviceScopeMade, DeviceSelected
from auditor.analysis.timeline.events.language import Unresolved
from auditor.analysis.timeline.evidence import Link
from auditor.analysis.timeline.timeline import Scenario, Timeline, asked_once

_PREPARES_A_RANK = re.compile(r"(init|set_?up|prepare|set).*(dist|device|env|megatron|parallel|gpu)", re.IGNORECASE)

E = TypeVar("E", bound=Event)


@dataclass(frozen=True)
class EarlyUse(Generic[E]):
    use: E
    scenario: Scenario
    # The selection that comes too late, if the process makes one.
    selection: DeviceSelected | None
    # The `current_device()` call that was made too early, if that is how the device was named.
    stale_read: Event | None
    # Code that the scan could not follow may have selected the device.
    unsure: bool

    @property
    def cause(self) -> Event:
        """What a selection would have to come before."""
        return self.stale_read or self.use

    @property
    def doubtful(self) -> bool:
        """Worth a note at most."""
        on_some_machines = isinstance(self.use, CudaUsed) and self.use.depends_on_the_machine
        return self.unsure or on_some_machines or self.scenario.hypothetical

    @property
    def links(self) -> list[Link]:
        links = [self.scenario.link]
        if self.stale_read and self.stale_read.at != self.use.at:
            links.append(Link(self.stale_read, "the current device is read before it is selected, so this is 0"))
        if self.selection:
            links.append(Link(self.selection, f"{self.selection.by} selects the rank's device only here"))
        return links


@asked_once
def early_uses(timeline: Timeline) -> Iterator[EarlyUse[CudaUsed]]:
    """On the main thread of each rank."""
    reads: set[Event | None] = set()
    opened: defaultdict[Context | None, Condition] = defaultdict(lambda: NEVER)
    for use in timeline.of(CudaUsed):
        in_thread = use.context.nearest("thread")
        early = lands_on_gpu_zero(timeline, use, use.device) if use.effect == "context" and not in_thread else None
        if not early or (use.only and early.scenario.hypothetical) or is_far_fetched(timeline, early.scenario):
            continue
        process = use.context.nearest("process")
        if not use.only:
            opened[process] |= early.scenario.when
        elif use.unless == "any-context" and early.scenario.when.implies(opened[process]):
            continue  # pinning reuses the context that is there already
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
    later = [one for one in timeline.selections(use, scenario.when) if first.precedes(one)]
    selection = later[0] if later else None
    if selection and not selection.device and _selects_earlier_on_another_path(timeline, first):
        return None
    if selection:
        scenario = timeline.on_several_ranks(use, when & selection.guard) or scenario
    elif selects_on_some_path(timeline, use) or is_set_up_by_a_library(timeline, use):
        return None
    doubt = first.moment.unsure | timeline.selection_hidden
    return EarlyUse(use, scenario, selection, read, unsure=scenario.when.implies(doubt))


def unentered_scopes(timeline: Timeline) -> list[Link]:
    """Calls that look like a selection and are none."""
    if any(selection.temporary for selection in timeline.of(DeviceSelected)):
        return []
    message = "only builds a context manager, which selects nothing without `with`"
    return [Link(scope, message) for scope in timeline.of(DeviceScopeMade)[:1]]


def selects_on_some_path(timeline: Timeline, event: Event) -> bool:
    """Then a path without a selection is taken to be deliberate: one process that drives several GPUs."""
    return any(timeline.on_several_ranks(selection) for selection in timeline.selections(event))


def is_set_up_by_a_library(timeline: Timeline, event: Event) -> bool:
    """A call that the scan could not follow came first, and its name says that it prepares a rank."""
    return any(
        call.precedes(event)
        and event.guard.implies(call.guard)
        and _PREPARES_A_RANK.search(call.name.rpartition(".")[2])
        for call in timeline.of(Unresolved)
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
