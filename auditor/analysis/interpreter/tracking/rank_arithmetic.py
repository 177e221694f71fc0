"""Arithmetic on the rank, and on the counts of ranks and of GPUs."""

from auditor.analysis.domain.rank_variation import From, comes_from
from auditor.analysis.domain.values import Const, Count, Rank, Unknown, Value
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import rank_tests


def binary(m: Machine, left: Value, symbol: str, right: Value) -> Value | None:
    """The result, where it is a rank or a count. Neither side is a choice or a string."""
    if symbol == "%" and _gives_a_local_rank(left, right):
        rank_tests.mark(m, "remainder")
        return Rank("local")
    if symbol == "%" and left == Const(0) and isinstance(right, Count):
        return left
    if symbol == "*" and Count("gpus") in (left, right):
        return Count("ranks")
    return None


def _gives_a_local_rank(dividend: Value, divisor: Value) -> bool:
    if isinstance(dividend, Rank) or (isinstance(dividend, Unknown) and dividend.is_the_rank):
        return not isinstance(divisor, Const)
    return divisor == Count("gpus") and comes_from(dividend, From.RANK)
