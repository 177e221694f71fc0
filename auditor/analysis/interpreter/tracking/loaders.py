"""What iterating a loader gives."""

from auditor.analysis.domain.conditions import ALWAYS
from auditor.analysis.domain.values import Container, Unknown, Value
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.models import Backward


def unknown_batches() -> Container:
    return Container("list", [(ALWAYS, Unknown(role="batch"))], exact=False, of_batches=True)


def note_generated(items: Value, events: list[Event]) -> None:
    """Each item of a generator that trains is the result of a step."""
    if isinstance(items, Container) and any(isinstance(event, Backward) for event in events):
        items.of_batches = True
