"""Arithmetic on the rank, and on the counts of ranks and of GPUs."""

from auditor.analysis.domain.values import Const, Count, Rank, Value
from auditor.analysis.interpreter.python.machine import Machine


def binary(m: Machine, left: Value, symbol: str, right: Value) -> Value | None:
    """The result, where it is a rank or a count. Neither side is a choice or a string."""
    if symbol == "%" and _gives_a_local_rank(left, right):
        return Rank("local") if not isinstance(left, Const) else left
    if symbol == "*" and Count("gpus") in (left, right):
        return Count("ranks")
    return None


def _gives_a_local_rank(dividend: Value, divisor: Value) -> bool:
    """As a remainder. That of a count, such as the world size, is the same on every rank."""
    if isinstance(dividend, Rank):
        return not isinstance(divisor, Const)
    return divisor == Count("gpus") and not isinstance(dividend, Count)
