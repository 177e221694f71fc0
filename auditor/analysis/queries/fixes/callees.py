"""What each call in the project leads to."""

from collections.abc import Iterator

from auditor.analysis.timeline.callees import Callees
from auditor.analysis.timeline.timeline import Timeline, asked_once


def callees_of(timeline: Timeline) -> Callees:
    [callees] = _callees(timeline)
    return callees


@asked_once
def _callees(timeline: Timeline) -> Iterator[Callees]:
    yield Callees(timeline.syntax, timeline.calls)
