"""Which GPU a rank works on, and whether code that was not followed may have selected it."""

from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition, any_of
from auditor.analysis.domain.devices import placements
from auditor.analysis.queries.unfollowed import unfollowed_that_may
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.device import CudaUsed, SelectionHidden
from auditor.analysis.timeline.events.language import Unfollowed
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks.cuda_calls import SELECTING_SETUPS

# A large job has thousands of uses, and their exact union would take the whole budget.
LARGEST_UNION = 200


def may_be_selected_unseen(timeline: Timeline, when: Condition, before: Event | None = None) -> bool:
    """The project's own code counts on any path. Any library may select, so it counts only if there is no way round."""
    thread = before.context.nearest("thread") if before else None
    unfollowed = unfollowed_that_may(timeline, "selects-device", when, before=before, within=thread)
    hidden = [] if thread else timeline.of(SelectionHidden)
    if any(one.functions for one in unfollowed):
        return True
    guards = [one.guard for one in (*unfollowed, *hidden)]
    return any(map(when.implies, guards)) or when.implies(any_of(guards[:LARGEST_UNION]))


def is_set_up_by_a_library(timeline: Timeline, event: Event) -> bool:
    return any(
        call.precedes(event) and call.guard & event.guard and SELECTING_SETUPS.fullmatch(call.name)
        for call in timeline.of(Unfollowed)
    )


def selects_on_some_path(timeline: Timeline, event: Event) -> bool:
    """Then a path without a selection is taken to be deliberate: one process that drives several GPUs."""
    return any(timeline.on_several_ranks(selection) for selection in timeline.selections(event))


def owns_a_gpu(timeline: Timeline, event: Event) -> Condition:
    """When the event's process works on one GPU of its own, among others that it can see."""
    if timeline.library:
        return ALWAYS
    selected = any_of(one.guard for one in (*timeline.selections(event), *timeline.of(SelectionHidden)))
    placed = NEVER
    for use in timeline.of(CudaUsed):
        if timeline.share_a_process(event, use):
            placed = (placed | use.guard & placements(use.device)["own"]).within(LARGEST_UNION)
    return (selected | placed) & ~timeline.sees_one_gpu(event)
