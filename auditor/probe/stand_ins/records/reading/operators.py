"""Comparisons and arithmetic on stand-in values."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from . import data
from .objects import joined
from .values import UNKNOWN, Call, Reading, is_a, is_plain, shapes_in

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Eq: operator.eq, ast.NotEq: operator.ne,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip


def compare(reading: Reading, kind: type, left: Any, right: Any, insists: bool) -> Any:
    if kind in (ast.In, ast.NotIn):
        found = data.contains(reading, right, left, insists=insists)
        return found if found is UNKNOWN else found == (kind is ast.In)
    if kind in (ast.Is, ast.IsNot):
        is_known = right is None and left is not UNKNOWN and type(left) is not Call
        return (left is None) == (kind is ast.Is) if is_known else UNKNOWN
    for shape in shapes_in(left) if kind is ast.Eq else ():
        data.allow(shape, right)
    for shape in shapes_in(left) if kind not in (ast.Eq, ast.NotEq) and is_a(right, int, float) else ():
        shape.used_as("number")
    return _computed(kind, left, right)


def combine(reading: Reading, kind: type, left: Any, right: Any) -> Any:
    if type(left) is list and kind is ast.Add and not is_plain([left, right]):
        return joined(reading, [right, left])
    if shapes := shapes_in([left, right]):
        if is_a(left, int, float) or is_a(right, int, float):
            shapes[0].used_as("number")
        return data.text_with([left, right])
    return _computed(kind, left, right)


def _computed(kind: type, left: Any, right: Any) -> Any:
    if kind in _OPERATORS and is_plain([left, right]):
        with suppress(TypeError):
            return _OPERATORS[kind](left, right)
    return UNKNOWN
