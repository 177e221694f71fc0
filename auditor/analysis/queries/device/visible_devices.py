"""Assignments of `CUDA_VISIBLE_DEVICES` that come after the driver has read it."""

import re
from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition, any_of
from auditor.analysis.domain.devices import depends_on_rank, placements
from auditor.analysis.domain.values import Const, Unknown, options, string_of
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.device.library_code import outermost_call
from auditor.analysis.queries.reach import reach
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.device import CudaUsed, DeviceSelected, DriverImported, MaskSet, ProgramStarted
from auditor.analysis.timeline.events.language import Unfollowed
from auditor.analysis.timeline.events.models import Backward
from auditor.analysis.timeline.timeline import Timeline, runs_on_import
from auditor.frameworks.cuda_calls import MASK
from auditor.model.finding import Doubt, Harm

Start = CudaUsed | DeviceSelected | DriverImported

_NO_GPU = ("", "-1")
# Libraries that start GPU processes of their own.
_STARTS_WORKERS = re.compile(r"^(ray|vllm|sglang|submitit|loky|dask|distributed|pathos|multiprocess)\.")


class LateMask(Struct, frozen=True):
    assignment: MaskSet
    # The first call that started the driver.
    start: Start
    when: Condition
    harm: Harm
    doubts: set[Doubt]

    @property
    def started_by(self) -> str:
        return self.start.by if isinstance(self.start, DeviceSelected) else self.start.what

    @property
    def hides_every_gpu(self) -> bool:
        return string_of(self.assignment.mask) in _NO_GPU


def late_masks(timeline: Timeline) -> Iterator[LateMask]:
    for assignment in timeline.of(MaskSet):
        matters = assignment.guard & ~_changes_nothing(timeline, assignment)
        for start, starts in _driver_starts(timeline, assignment):
            when = matters & starts
            if when.is_plausible and not _is_for_a_child(timeline, assignment):
                doubts = reach(timeline, assignment, when)
                doubts |= doubt("conditional", not assignment.guard.implies(start.guard))
                yield LateMask(assignment, start, when, _harm(assignment, start), doubts)
                break


def _harm(assignment: MaskSet, start: Start) -> Harm:
    """With the first GPU named, the job runs where it was meant to.

    So do ranks that have selected their own, where the assignment is there for a single process, and in time for it.
    """
    is_a_rank = isinstance(start, DeviceSelected) and start.device and placements(start.device)["own"]
    is_shared = not depends_on_rank(assignment.mask)
    is_for_one_process = is_a_rank and is_shared and not assignment.guard.implies(start.guard)
    return "slight" if is_for_one_process or string_of(assignment.mask) in (*_NO_GPU, "0") else "real"


def _driver_starts(timeline: Timeline, assignment: MaskSet) -> Iterator[tuple[Start, Condition]]:
    for event in timeline.events:
        if not isinstance(event, Start) or not _came_earlier(timeline, event, assignment):
            continue
        if isinstance(event, DeviceSelected) and event.isolates:
            continue
        if not isinstance(event, DeviceSelected) or event.device:
            yield event, event.guard
        elif not event.temporary and (scenario := timeline.on_several_ranks(event)):
            # A framework may leave the driver alone in a single process.
            yield event, NEVER if scenario.hypothetical else scenario.when


def _came_earlier(timeline: Timeline, event: Event, assignment: MaskSet) -> bool:
    """In the same process. The functions of library code are run in no real order."""
    if not event.precedes(assignment):
        return False
    if event.context.nearest("process") is not assignment.context.nearest("process"):
        # A spawned child repeats all that is outside the main guard, calls included.
        is_unguarded = assignment.context.nearest("main") is not None and event.context.nearest("main") is None
        return event.context.nearest("process") is None and (is_unguarded or runs_on_import(event))
    return not timeline.library or runs_on_import(event) or outermost_call(event) is outermost_call(assignment)


def _changes_nothing(timeline: Timeline, assignment: MaskSet) -> Condition:
    """It may only repeat an earlier assignment, or put back what the variable held."""
    restores = any_of(
        when
        for when, mask in options(assignment.mask)
        if isinstance(mask, Unknown) and mask.input and mask.input.label == f"${MASK}"
    )
    earlier = [other for other in timeline.of(MaskSet) if _came_earlier(timeline, other, assignment)]
    # A helper that chooses the device is often called again with the device that it chose.
    if any(other.at == assignment.at and not _differ(other, assignment) for other in earlier):
        return ALWAYS
    return restores | any_of(other.guard for other in earlier if not _differ(other, assignment))


def _differ(earlier: MaskSet, later: MaskSet) -> bool:
    if not isinstance(earlier.mask, Const) or earlier.mask == later.mask:
        return False
    return isinstance(later.mask, Const) or (earlier.at != later.at and later.guard.implies(earlier.guard))


def _is_for_a_child(timeline: Timeline, assignment: MaskSet) -> bool:
    """Whether another process starts, or the variable changes again, before this one next calls CUDA."""
    process = assignment.context.nearest("process")
    for event in timeline.events[timeline.events.index(assignment) + 1 :]:
        if not event.guard & assignment.guard:
            continue
        if timeline.library and outermost_call(event) is not outermost_call(assignment):
            break
        inner = event.context.nearest("process")
        if isinstance(event, MaskSet) and assignment.guard.implies(event.guard):
            return True
        if isinstance(event, ProgramStarted) or (inner and inner.order > assignment.moment.order):
            return True
        if isinstance(event, Unfollowed) and _STARTS_WORKERS.match(event.name):
            return True
        if isinstance(event, Backward | CudaUsed):
            break
        if process and inner is not process:
            break
    return False
