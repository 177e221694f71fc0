"""Collectives that only some of the ranks reach."""

from collections.abc import Iterator
from dataclasses import dataclass

from auditor.analysis.conditions import LOCAL_RANK_ZERO, RANK_ZERO, Condition
from auditor.analysis.events import CollectiveCalled, Event, Unresolved
from auditor.analysis.timeline import Scenario, Timeline


@dataclass(frozen=True)
class LoneCollective:
    call: CollectiveCalled
    scenario: Scenario
    # Whether it is the first rank that makes the call, or all the others.
    on_first: bool
    # Those that skip it run code of their own that the scan could not follow.
    unsure: bool


def lone_collectives(timeline: Timeline) -> Iterator[LoneCollective]:
    """A call of the same kind that only the other side makes is taken to be its partner, wherever it is."""
    sided = [(call, *_sides(call, timeline)) for call in timeline.of(CollectiveCalled)]
    hidden = [_sides(event, timeline) for event in timeline.of(Unresolved)]
    for call, first, others in sided:
        if bool(first) == bool(others):
            continue
        on_first = bool(first)
        opposite = [
            other.operation for other, *sides in sided if _is_only(*sides, on_first=not on_first) and other is not call
        ]
        if call.operation not in opposite and (scenario := timeline.on_several_ranks(call)):
            unsure = any(_is_only(*sides, on_first=not on_first) for sides in hidden)
            yield LoneCollective(call, scenario, on_first, unsure)


def _sides(event: Event, timeline: Timeline) -> tuple[Condition, Condition]:
    """When the first of several ranks does it, and when one that is not first on its node does."""
    guard = event.guard & timeline.when_several_ranks
    return guard & RANK_ZERO, guard & ~LOCAL_RANK_ZERO


def _is_only(first: Condition, others: Condition, *, on_first: bool) -> bool:
    return bool(first and not others) if on_first else bool(others and not first)
