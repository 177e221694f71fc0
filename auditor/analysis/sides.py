"""What a condition says about the first rank and about the others."""

from collections.abc import Iterator

from auditor.analysis.conditions import LOCAL_RANK_ZERO, RANK_ZERO, Condition

# A rank that is first neither in the job nor on its node, and one that is first on a later node.
OTHER_RANK = ~LOCAL_RANK_ZERO
FIRST_ON_LATER_NODE = LOCAL_RANK_ZERO & ~RANK_ZERO


def on_first(condition: Condition) -> Condition:
    return condition.given(RANK_ZERO)


def on_others(condition: Condition) -> Condition:
    return condition.given(OTHER_RANK)


def tells_ranks_apart(condition: Condition) -> bool:
    return any(on_first(scenario) is not on_others(scenario) for scenario in _scenarios(condition))


def is_one_sided(condition: Condition) -> bool:
    """Whether the first rank can meet it and the others cannot, or the reverse."""
    first = others = False
    for scenario in _scenarios(condition):
        first, others = first or bool(scenario & RANK_ZERO), others or bool(scenario & OTHER_RANK)
        if first and others:
            break
    return first != others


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
