"""Whether a launch of the job gets to an event."""

from auditor.analysis.domain.conditions import ALWAYS, Condition
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.rank_evidence import (
    has_ranks_only_on_paper,
    is_hearsay,
    is_launched_alone,
    is_never_launched,
    only_borrows_ranks,
)
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.model.finding import Doubt


def reach(timeline: Timeline, event: Event, how: Scenario | Condition = ALWAYS) -> set[Doubt]:
    """The doubts that a launch gets to the event: under a condition, or as several ranks in a scenario."""
    when = how.when if isinstance(how, Scenario) else how & event.guard
    doubts = doubt("uncalled", timeline.library) | doubt("not-launched", is_never_launched(timeline, when))
    doubts |= doubt("guessed", event.context.nearest("guess"))
    if isinstance(how, Scenario):
        is_alone = (
            how.hypothetical
            or is_hearsay(how, timeline)
            or only_borrows_ranks(timeline)
            or is_launched_alone(timeline, event)
            or has_ranks_only_on_paper(timeline, event)
        )
        doubts |= doubt("one-process", is_alone) or doubt("ranks-implied", not how.firm)
    return doubts
