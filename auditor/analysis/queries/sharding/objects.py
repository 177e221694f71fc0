"""The objects of a job, as they were at its end."""

from collections.abc import Iterator

from auditor.analysis.domain.values import Instance, Unknown, options
from auditor.analysis.timeline.timeline import Timeline, asked_once


@asked_once
def objects_of(timeline: Timeline) -> Iterator[Instance | Unknown]:
    """All that the project's calls gave or got, and what those hold."""
    found: dict[Instance | Unknown, None] = {}
    pending = [one for call in timeline.calls for one in (call.result, *call.arguments.values())]
    while pending:
        for _, one in options(pending.pop()):
            if isinstance(one, Instance | Unknown) and one not in found:
                found[one] = None
                pending += one.slots.values.values()
    yield from found
