"""The question behind every claim that something never happens: could code that was not followed have done it?"""

from auditor.analysis.domain.conditions import ALWAYS, Condition
from auditor.analysis.domain.values import Value
from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.language import Effect, Unfollowed
from auditor.analysis.timeline.timeline import Timeline


def unfollowed_that_may(
    timeline: Timeline,
    effect: Effect,
    when: Condition = ALWAYS,
    *,
    before: Event | None = None,
    within: Context | None = None,
    on: Value | None = None,
) -> list[Unfollowed]:
    """What was not followed and may have this effect under `when`: before an event, inside a context, on an object."""
    return [
        one
        for one in timeline.of(Unfollowed)
        if one.functions
        and one.guard & when
        and (before is None or one.precedes(before))
        and (within is None or one.within(within))
    ]
