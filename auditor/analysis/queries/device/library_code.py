"""What the device rules can say of code that no job reaches, or that nothing shows to be run by several ranks."""

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.queries.reach import reach
from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.device import RanksNearby
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.frameworks.conventions import TEST_FILE_PATH
from auditor.model.finding import Location


def is_far_fetched(timeline: Timeline, event: Event, scenario: Scenario) -> bool:
    """Not worth a note. A Transformers `Trainer` is one process until it is launched; Lightning's takes every GPU."""
    if not scenario.hypothetical:
        # A script that does not train, and that no launcher starts, only borrows a trainer's set-up.
        is_borrowed = scenario.evidence.circumstantial or not timeline.trains
        is_hearsay = not scenario.firm or (is_borrowed and has_no_launcher(timeline))
        return is_hearsay and "one-process" in reach(timeline, event, scenario)
    may_be_launched = scenario.evidence.launcher == "lightning" or timeline.of(RanksNearby)
    return not may_be_launched or scenario.evidence.at.path.endswith(".ipynb")


def has_no_launcher(timeline: Timeline) -> bool:
    return all(launch.launcher == "plain" for launch in timeline.launches)


def on_ranks_or_near_them(timeline: Timeline, event: Event, when: Condition) -> Scenario | None:
    """Library code need not mention ranks to be run by them. That is a hypothetical scenario."""
    if timeline.library and TEST_FILE_PATH.search(outermost_call(event).site.path):
        return None  # the test runner calls it, in one process
    if scenario := timeline.on_several_ranks(event, when):
        return scenario
    for nearby in timeline.of(RanksNearby) if timeline.library else ():
        if (both := when & event.guard & nearby.guard).is_plausible:
            return Scenario(both, nearby, "bare")
    return None


def outermost_call(event: Event) -> Context:
    """In library code, only the events of one such call are in a real order."""
    *inner, root = event.context.outwards()
    return inner[-1] if inner else root


def line_in_own_file(timeline: Timeline, event: Event) -> Location | None:
    """The last call in a library's own file on the way to an event in another."""
    own = outermost_call(event).site.path
    if not timeline.library or event.at.path == own:
        return None
    calls = (context.site for context in event.context.enclosing("call"))
    return next((site.location for site in calls if site.path == own), None)
