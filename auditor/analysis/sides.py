"""What a condition says about the first rank and about the others."""

from auditor.analysis.conditions import LOCAL_RANK_ZERO, RANK_ZERO, Condition

# A rank that is first neither in the job nor on its node, and one that is first on a later node.
OTHER_RANK = ~LOCAL_RANK_ZERO
FIRST_ON_LATER_NODE = LOCAL_RANK_ZERO & ~RANK_ZERO


def on_first(condition: Condition) -> Condition:
    return condition.given(RANK_ZERO)


def on_others(condition: Condition) -> Condition:
    return condition.given(OTHER_RANK)


def tells_ranks_apart(condition: Condition) -> bool:
    return on_first(condition) is not on_others(condition)


def is_one_sided(condition: Condition) -> bool:
    """Whether the first rank can meet it and the others cannot, or the reverse."""
    return bool(condition & RANK_ZERO) != bool(condition & OTHER_RANK)
