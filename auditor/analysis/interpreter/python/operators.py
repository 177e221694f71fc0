"""Arithmetic and string building."""

import operator
import re
from collections.abc import Callable
from typing import Any

from auditor.analysis.domain import texts
from auditor.analysis.domain.choices import choose
from auditor.analysis.domain.values import (
    Const,
    Container,
    Text,
    Unknown,
    Value,
    options,
    string_of,
)
from auditor.analysis.interpreter.python import containers
from auditor.analysis.interpreter.python.machine import Machine

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}


def binary(m: Machine, left: Value, symbol: str, right: Value) -> Value:
    if result := m.hooks.operator(m, left, symbol, right):
        return result
    lefts, rights = options(left), options(right)
    if len(lefts) * len(rights) == 1:
        return _binary(m, left, symbol, right)
    if len(lefts) * len(rights) > 4:
        return m.hooks.derive(m, left, symbol, right)
    return choose(
        (first & second, _binary(m, one, symbol, other))
        for first, one in lefts
        for second, other in rights
        if m.path & first & second
    )


def _binary(m: Machine, left: Value, symbol: str, right: Value) -> Value:
    match left, right:
        case Const(int() | float() as one), Const(int() | float() as other) if symbol in _ARITHMETIC:
            return _fold(_ARITHMETIC[symbol], one, other)
    if symbol == "%" and (template := string_of(left)) is not None:
        values = [item for _, item in right.items] if isinstance(right, Container) else [right]
        return texts.fill(re.split(r"%[-+ #0-9.]*[a-z]", template), values)
    if symbol in ("+", "/") and (_is_text(left) or _is_text(right)):
        return texts.join([left, right] if symbol == "+" else [left, Const("/"), right])
    if isinstance(left, Container) and symbol in ("+", "*", "|"):
        return containers.combine(m, left, right if symbol != "*" else None)
    return m.hooks.derive(m, left, symbol, right)


def _fold(operation: Callable[[Any, Any], Any], left: float, right: float) -> Value:
    try:
        result = operation(left, right)
    except ArithmeticError:
        return Unknown()
    return Const(result) if abs(result) < 1e18 else Unknown()


def _is_text(value: Value) -> bool:
    return isinstance(value, Text) or string_of(value) is not None
