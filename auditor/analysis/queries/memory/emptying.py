"""Whether, and on which ranks, a job empties a container that it fills."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.conditions import Condition, any_of
from auditor.analysis.domain.rank_conditions import OTHER_RANK, on_first, on_others
from auditor.analysis.domain.values import Container, Unknown, options
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.reach import reach
from auditor.analysis.queries.step_loops import header_of, loops_around
from auditor.analysis.queries.unfollowed import unfollowed_that_may
from auditor.analysis.timeline.events.base import Context
from auditor.analysis.timeline.events.language import Emptied, Stored
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.model.finding import Doubt


class LopsidedGrowth(Struct, frozen=True):
    """Every rank fills the container, and only the first one empties it."""

    store: Stored
    emptied: Emptied
    scenario: Scenario
    doubts: set[Doubt]


def emptyings(timeline: Timeline, container: Container) -> list[Emptied]:
    """Of it, or of a container that holds it."""
    holders = [container]
    while holders[-1].parent and holders[-1].parent not in holders:
        holders.append(holders[-1].parent)
    return [event for event in timeline.of(Emptied) if event.container in holders]


def when_emptied(timeline: Timeline, store: Stored, loop: Context) -> Condition:
    """On any pass of the loop. A test that the scan cannot decide may come out otherwise on the next one."""
    inside = (one for one in emptyings(timeline, store.container) if _is_in_any_run_of(one, loop))
    return any_of(one.guard for one in inside if one.guard.possibly() & store.guard)


def _is_in_any_run_of(event: Emptied, loop: Context) -> bool:
    return any(one is loop or (one.site == loop.site and header_of(loop)) for one in loops_around(event))


def is_emptied_by_another_method(timeline: Timeline, container: Container) -> bool:
    """In library code the methods run in the file's order, so the attribute may have held another list by then."""
    is_attribute = timeline.library and "." in container.holder
    return is_attribute and any(event.container.holder == container.holder for event in timeline.of(Emptied))


def lopsided_growth(timeline: Timeline) -> Iterator[LopsidedGrowth]:
    reported: set[str] = set()
    for emptied in timeline.of(Emptied):
        holder = emptied.container.holder
        if not holder or holder in reported or _hands_on(timeline, emptied):
            continue
        if not (others := on_first(emptied.guard) & ~on_others(emptied.guard) & OTHER_RANK):
            continue
        # The first rank's new list and the others' old one are different objects under one name.
        outlived = [loop for loop in loops_around(emptied) if emptied.container.age < loop.age]
        for one in timeline.of(Emptied):
            in_time = timeline.library or any(map(one.within, outlived))
            if one.container.holder == holder and in_time and not _hands_on(timeline, one):
                others &= ~(one.guard if one.at == emptied.at else one.guard.possibly())
        for store in timeline.of(Stored) if others else ():
            if store.container.holder != holder or not _grows_until(timeline, store, emptied):
                continue
            if scenario := timeline.on_several_ranks(store, others):
                reported.add(holder)
                unseen = unfollowed_that_may(timeline, "empties", scenario.when, on=store.container)
                doubts = reach(timeline, store, scenario) | doubt("unfollowed", unseen)
                yield LopsidedGrowth(store, emptied, scenario, doubts)
                break


def _grows_until(timeline: Timeline, store: Stored, emptied: Emptied) -> bool:
    container = store.container
    if container.bounded or not _is_bulky(timeline, store):
        return False
    return (timeline.library and "." in container.holder) or any(
        container.age < loop.age and emptied.within(loop) for loop in loops_around(store)
    )


def _is_bulky(timeline: Timeline, store: Stored) -> bool:
    """A tensor, a record, or one of the results that a function gave for a batch. Not a number."""
    values = [one for _, one in options(store.value)]
    values += [source for one in values if isinstance(one, Unknown) and one.selects for source in one.sources]
    return timeline.graphs.holds_tensor(store.value) or any(
        isinstance(one, Container)
        or (isinstance(one, Unknown) and isinstance(one.owner, Unknown) and one.owner.sources)
        for one in values
    )


def _hands_on(timeline: Timeline, event: Emptied) -> bool:
    """`results = postprocess(results)` replaces the list and keeps what was in it."""
    calls = (call for call in timeline.calls if call.context is event.context and event.at.contains(call.site.location))
    given = (one for call in calls for argument in call.arguments.values() for _, one in options(argument))
    return event.container in given
