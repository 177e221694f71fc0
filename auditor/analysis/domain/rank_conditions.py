"""What a condition says about the first rank and about the others."""

from collections.abc import Iterator
from functools import cache
from typing import Literal

from auditor.analysis.domain.conditions import LOCAL_RANK_ZERO, RANK_ZERO, Condition

Side = Literal["first", "others", "both", "none"]

# A rank that is first neither in the job nor on its node, and one that is first on a later node.
OTHER_RANK = ~LOCAL_RANK_ZERO
FIRST_ON_LATER_NODE = LOCAL_RANK_ZERO & ~RANK_ZERO


def on_first(condition: Condition) -> Condition:
    return condition.given(RANK_ZERO)


def on_others(condition: Condition) -> Condition:
    return condition.given(OTHER_RANK)


def tells_ranks_apart(condition: Condition) -> bool:
    return any(map(_differs_by_rank, _scenarios(condition)))


@cache
def _differs_by_rank(scenario: Condition) -> bool:
    return on_first(scenario) is not on_others(scenario)


def is_one_sided(condition: Condition) -> bool:
    return ranks_in(condition) in ("first", "others")


def ranks_in(condition: Condition) -> Side:
    """Which ranks can meet it."""
    first = others = False
    for scenario in _scenarios(condition):
        first, others = first or bool(scenario & RANK_ZERO), others or bool(scenario & OTHER_RANK)
        if first and others:
            return "both"
    return "first" if first else "others" if others else "none"


def _scenarios(condition: Condition) -> Iterator[Condition]:
    """What is left of it after each outcome of the job's own tests. Unlike `&`, this makes no new diagram."""
    seen, pending = set(), [condition]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if node.is_about_the_scenario:
                yield node
            else:
                pending += (node.low, node.high)
