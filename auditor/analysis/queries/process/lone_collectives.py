"""Collectives that only some of the ranks reach."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.rank_conditions import on_first
from auditor.analysis.domain.values import Function
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.process.gathering import Needed
from auditor.analysis.queries.process.lockstep import (
    Sync,
    may_let_the_others_stay,
    partners,
    rank_guard_of,
    side_of,
    syncs,
)
from auditor.analysis.queries.reach import reach
from auditor.analysis.queries.unfollowed import may_run, unfollowed_that_may
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.language import Unfollowed
from auditor.analysis.timeline.events.ranks import CollectiveCalled, Decided, MayBeCollective
from auditor.analysis.timeline.summaries import Summary
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.model.finding import Doubt
from auditor.sources.python import ir
from auditor.sources.python.references import dotted

# Code often makes these in two halves, one for the first rank and one for the others.
_OFTEN_IN_HALVES = ("barrier", "broadcast", "objects")
_LOST = ("lost", "lost-receiver")


class LoneCollective(Struct, frozen=True):
    call: CollectiveCalled | MayBeCollective
    scenario: Scenario
    # Whether it is the first rank that makes the call, or all the others.
    on_first: bool
    doubts: set[Doubt]
    guard: Decided | None
    need: Needed | None


def lone_collectives(timeline: Timeline) -> Iterator[LoneCollective]:
    every = syncs(timeline)
    sided = [sync for sync in every if sync.side in ("first", "others")]
    if not sided:
        return
    matched = {sync.way for pair in partners(sided) for sync in pair}
    for sync in sided:
        call = sync.event
        if sync.way in matched or _has_a_twin(sync, timeline) or _is_answered_by_the_rest(sync, every):
            continue
        guard = rank_guard_of(call, timeline)
        if sync.need and _is_for_an_unsharded_model(call, guard, timeline):
            continue
        unseen = _unfollowed_that_may_answer(sync, timeline)
        if any(_runs_the_same_code(one, call, timeline) for one in unseen):
            continue
        if scenario := timeline.on_several_ranks(call, sync.when):
            doubts = reach(timeline, call, scenario) | doubt("unfollowed", unseen) | _doubts(sync, guard, timeline)
            yield LoneCollective(call, scenario, sync.side == "first", doubts, guard, sync.need)


def _is_for_an_unsharded_model(call: Event, guard: Decided | None, timeline: Timeline) -> bool:
    """There is a mode in which all ranks stay, and this call is in the branch for the other mode."""
    return not (guard and guard.encloses(call)) and any(
        decided.precedes(call) and call.within(decided.context) and may_let_the_others_stay(decided, timeline)
        for decided in timeline.of(Decided)
    )


def _is_answered_by_the_rest(sync: Sync, every: list[Sync]) -> bool:
    """`if first and ready: call() else: call()`, where the second branch is open to every rank."""
    return any(
        not sync.own(sync.when) & sync.own(other.when) and sync.own(sync.when) & sync.theirs(other.when)
        for other in every
        if other.side == "both" and other.event.operation == sync.event.operation
    )


def _unfollowed_that_may_answer(sync: Sync, timeline: Timeline) -> list[Unfollowed]:
    """What the absent ranks run in the call's stead, and what all ranks run that may hold its other half."""
    may_hold_a_half = sync.event.operation in _OFTEN_IN_HALVES

    def may_answer(one: Unfollowed) -> bool:
        if one.has_no_end or (sync.theirs(one.guard) & sync.own(sync.when) & ~sync.own(one.guard)).is_plausible:
            return True
        is_on_the_way = may_hold_a_half and one.why in _LOST and bool(one.guard & sync.when)
        return is_on_the_way and timeline.summaries.may(may_run(one), "reads-rank")

    return list(filter(may_answer, unfollowed_that_may(timeline, "collective")))


def _runs_the_same_code(one: Unfollowed, call: Event, timeline: Timeline) -> bool:
    """`study.optimize(objective)` on the first rank, while the others make the calls that `objective` makes."""
    if one.why in _LOST or one.guard & call.guard:
        return False
    apart = set(call.context.enclosing("call")).difference(one.context.outwards())
    sites = [call.moment.site, *(context.site for context in apart)]
    callees = {dotted(site.node.callee)[-1] for site in sites if isinstance(site.node, ir.Call)} - {""}

    def calls_one(_: Function, summary: Summary) -> bool:
        return any(name[-1] in callees for name in summary.outline.calls)

    return timeline.summaries.reach(may_run(one), frozenset(callees), calls_one)


def _doubts(sync: Sync, guard: Decided | None, timeline: Timeline) -> set[Doubt]:
    return (
        doubt("not-launched", sync.need and sync.need.supposed)
        | doubt("guessed", guard and guard.guessed)
        | doubt("one-process", _stops_the_rest(sync, timeline))
        | doubt("unknown-value", guard and _may_be_turned_off(sync, guard, timeline))
    )


def _stops_the_rest(sync: Sync, timeline: Timeline) -> bool:
    """The absent ranks have failed a check, so nobody runs the script this way."""
    survives = timeline.survives & timeline.when_several_ranks
    return bool(sync.own(survives) & sync.own(sync.when)) and not sync.theirs(survives) & sync.own(sync.when)


def _may_be_turned_off(sync: Sync, guard: Decided, timeline: Timeline) -> bool:
    """A helper that is called under the test makes the call only if a value says so that the scan has lost."""
    helpers = [context for context in sync.event.context.enclosing("call") if not guard.within(context)]
    if not helpers:
        return False
    helper = helpers[-1]
    entry = next(
        (one for one in timeline.calls if one.site.node is helper.site.node and one.context is helper.parent), None
    )
    return entry is not None and not sync.event.guard.surely_on(entry.guard) & sync.when & timeline.when_several_ranks


def _has_a_twin(sync: Sync, timeline: Timeline) -> bool:
    """Whether the job makes the same call on all ranks in another branch, which is then the one for a sharded model."""
    return sync.need is not None and any(
        other.operation == sync.event.operation
        and side_of(other.guard, timeline) != sync.side
        and not on_first(other.guard) & on_first(sync.event.guard)
        for other in timeline.of(MayBeCollective)
    )
