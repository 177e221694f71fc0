"""Scenarios for code that no job reaches."""

from auditor.analysis.conditions import Condition
from auditor.analysis.device_events import RanksNearby
from auditor.analysis.events import Event
from auditor.analysis.timeline import Scenario, Timeline


def on_ranks_or_near_them(timeline: Timeline, event: Event, when: Condition) -> Scenario | None:
    """Library code need not mention ranks to be run by them. That is a hypothetical scenario."""
    if scenario := timeline.on_several_ranks(event, when):
        return scenario
    for nearby in timeline.of(RanksNearby):
        if (both := when & event.guard & nearby.guard).is_plausible:
            return Scenario(both, nearby, "bare")
    return None
