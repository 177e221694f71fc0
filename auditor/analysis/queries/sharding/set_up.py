"""Doubts about a fault that rests on how a model was set up: its mode, its frozen parts, its trainer's settings."""

from auditor.analysis.domain.conditions import ALWAYS, Condition
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.reach import reach
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Doubt


def reach_as_set_up(timeline: Timeline, event: Event, when: Condition = ALWAYS) -> set[Doubt]:
    """Code that no job calls may well be run, but by a caller that sets the model up in another way."""
    return reach(timeline, event, when) | doubt("unknown-value", timeline.library)
