"""Whether a config is in use."""

from auditor.analysis.domain.conditions import ALWAYS, Condition
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.reach import reach
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.config import ConfigTried
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Doubt


def doubts_of_use(
    timeline: Timeline, event: Event, path: str, *, has_reader: bool, when: Condition = ALWAYS
) -> set[Doubt]:
    """A file that the project names is in use, even if the scan did not see who reads it.

    Where no command starts a script, any of the options that it offers may be the usual one.
    """
    may_be_unused = timeline.launches or not has_reader
    if may_be_unused and any(one.path == path and not one.is_named() for one in timeline.of(ConfigTried)):
        return {"not-launched" if has_reader else "uncalled"}
    return reach(timeline, event, when) or doubt("conditional", not has_reader)
