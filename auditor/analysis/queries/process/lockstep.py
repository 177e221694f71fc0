"""The calls at which ranks wait for one another, which ranks reach each, and how they pair up."""

from functools import cached_property

from msgspec import Struct

from auditor.analysis.domain.conditions import ALWAYS, Condition
from auditor.analysis.domain.rank_conditions import OTHER_RANK, Side, on_first, on_others, ranks_in
from auditor.analysis.queries.process.gathering import Needed, needs_every_rank
from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.ranks import CollectiveCalled, Decided, MayBeCollective
from auditor.analysis.timeline.timeline import Timeline


class Sync(Struct, eq=False, dict=True):
    """A call at which a rank waits for the rest."""

    event: CollectiveCalled | MayBeCollective
    when: Condition
    side: Side
    # What makes it a collective, if it is one in some jobs only.
    need: Needed | None = None

    def own(self, condition: Condition) -> Condition:
        """What it comes to on the ranks that make a one-sided call."""
        return on_first(condition) if self.side == "first" else on_others(condition)

    def theirs(self, condition: Condition) -> Condition:
        return on_others(condition) if self.side == "first" else on_first(condition)

    @cached_property
    def way(self) -> tuple[int, ...]:
        """The same for each pass of a loop."""
        calls = (context.site for context in self.event.context.enclosing("call"))
        return tuple(id(site.node) for site in (self.event.moment.site, *calls))

    @cached_property
    def contexts(self) -> frozenset[Context]:
        return frozenset(self.event.context.outwards())


def syncs(timeline: Timeline) -> list[Sync]:
    """In order."""
    found = [Sync(call, call.guard, side_of(call.guard, timeline)) for call in timeline.of(CollectiveCalled)]
    for call in timeline.of(MayBeCollective):
        if need := needs_every_rank(call, timeline):
            when = call.guard & need.when
            found.append(Sync(call, when, side_of(when, timeline), need))
    return sorted(found, key=lambda sync: sync.event.moment.order)


def side_of(guard: Condition, timeline: Timeline) -> Side:
    return ranks_in(guard & timeline.when_several_ranks)


def partners(sided: list[Sync]) -> list[tuple[Sync, Sync]]:
    """Pairs the calls of the first rank with those of the others, nearest first. A call answers only one."""
    candidates = [
        (one, other)
        for one in sided
        if one.side == "first"
        for other in sided
        if other.side == "others" and one.event.operation == other.event.operation
    ]
    candidates.sort(key=_distance)
    unanswered = {sync: sync.own(sync.when) for sync in sided}
    pairs: list[tuple[Sync, Sync]] = []
    for one, other in candidates:
        if both := unanswered[one] & unanswered[other]:
            pairs.append((one, other))
            for sync, partner in ((one, other), (other, one)):
                if not any(context.kind == "loop" for context in sync.contexts - partner.contexts):
                    unanswered[sync] = (unanswered[sync] & ~both).within(64)
    # Calls that no one run brings together are under tests that the scan has failed to relate.
    paired = {sync for pair in pairs for sync in pair}
    return pairs + [(one, other) for one, other in candidates if one not in paired and other not in paired]


def rank_guard_of(event: Event, timeline: Timeline) -> Decided | None:
    """The test that first keeps some ranks from the event."""
    guards = [
        decided
        for decided in timeline.of(Decided)
        if decided.cause == "rank"
        and decided.precedes(event)
        and (decided.encloses(event) or event.within(decided.context))
        and side_of(decided.guard, timeline) == "both"
        and any(side_of(decided.guard & test, timeline) != "both" for test in _sides_taken(decided, event))
    ]
    enclosing = [decided for decided in guards if decided.encloses(event)]
    return (enclosing or guards)[-1] if guards else None


def may_let_the_others_stay(decided: Decided, timeline: Timeline) -> bool:
    """`if not sharded and rank != 0: return`, where the scan cannot tell what `sharded` stands for."""
    if decided.cause != "rank" or not decided.leaves:
        return False
    test = on_others(decided.test)
    if not test.possibly() & (~test).possibly():
        return False
    others = decided.guard & timeline.when_several_ranks & OTHER_RANK
    return bool(others & decided.test and others & ~decided.test)


def _sides_taken(decided: Decided, event: Event) -> list[Condition]:
    here = event.guard & decided.guard
    return [test for test in (decided.test, ~decided.test) if here and test is not ALWAYS and here.implies(test)]


def _distance(pair: tuple[Sync, Sync]) -> tuple[int, int]:
    one, other = pair
    return -len(one.contexts & other.contexts), abs(one.event.moment.order - other.event.moment.order)
