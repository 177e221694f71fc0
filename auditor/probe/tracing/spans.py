"""Works out what a trace function must see in order to know that a span of source has run.

A line event does not show that, since `if`, `and`, `or` and a conditional expression can skip a part of their line.
"""

from __future__ import annotations

import dis
import linecache
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

# The compiler gives these the place of their neighbours, and shares them between branches.
_GLUE = ("JUMP", "RETURN", "POP", "NOP", "END_FOR", "LOAD_CONST", "EXTENDED_ARG")


class Span(NamedTuple):
    """As `model.finding.Location` counts: from 1, in characters, with the last column one past the end."""

    line: int
    column: int
    end_line: int
    end_column: int


class Sign(NamedTuple):
    """The span has run once one of `lines` is entered and, if there are `offsets`, `needed` of those instructions."""

    span: Span
    lines: frozenset[int]
    offsets: frozenset[int] = frozenset()
    needed: int = 0


def sign_of(span: Span, code: CodeType) -> Sign | None:
    """None if the span is not in this code's own body."""
    own = _lines_of(code)
    lines = frozenset(own.intersection(range(span.line, span.end_line + 1)))
    if not lines:
        return _folded(span, code)
    on_them = list(_instructions_on(lines, code))
    if sys.version_info < (3, 11):
        # There are no columns, so it takes every call on the line, and any lambda or comprehension there.
        if any(each.co_name[0] == "<" and lines & _lines_of(each) for each in _nested_in(code)):
            return None
        inside = [each for each in on_them if each.opname.startswith("CALL")]
    else:
        inside = [each for each in on_them if _is_within(each.positions, span, code)]
        # A lambda or a comprehension shares its line with the code around it, and only one of them has the span.
        if not inside and (_is_in_nested(span, code) or (code.co_name[0] == "<" and code.co_name != "<module>")):
            return None
    if not inside or not any(each.opcode in dis.hasjrel or each.opcode in dis.hasjabs for each in on_them):
        return Sign(span, lines)
    offsets = frozenset(each.offset for each in inside if not each.opname.startswith(_GLUE))
    offsets = offsets or frozenset(each.offset for each in inside)
    return Sign(span, lines, offsets, len(offsets) if sys.version_info < (3, 11) else 1)


def _folded(span: Span, code: CodeType) -> Sign | None:
    """A constant that the compiler has folded into a larger one, as it does a function's defaults, runs with that."""
    every = {line for each in (code, *_nested_in(code)) for line in _lines_of(each)}
    before = max((line for line in every if line < span.line), default=None)
    is_around = code.co_name == "<module>" or max(every, default=0) > span.line
    if is_around and before in _lines_of(code) and every.isdisjoint(range(span.line, span.end_line + 1)):
        return Sign(span, frozenset({before}))
    return None


def _lines_of(code: CodeType) -> set[int]:
    return {line for _, _, line in code.co_lines() if line}


def _instructions_on(lines: frozenset[int], code: CodeType) -> Iterator[Any]:
    ranges = [range(start, end) for start, end, line in code.co_lines() if line in lines]
    return (each for each in dis.get_instructions(code) if any(each.offset in offsets for offsets in ranges))


def _nested_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_in(constant)


def _is_in_nested(span: Span, code: CodeType) -> bool:
    lines = frozenset(range(span.line, span.end_line + 1))
    return any(
        _is_within(each.positions, span, code)
        for nested in _nested_in(code)
        for each in _instructions_on(lines, nested)
    )


def _is_within(at: Any, span: Span, code: CodeType) -> bool:
    def in_bytes(line: int, column: int) -> tuple[int, int]:
        return line, len(linecache.getline(code.co_filename, line)[: column - 1].encode())

    if None in at or (at.lineno, at.col_offset) == (at.end_lineno, at.end_col_offset):
        return False
    starts_within = in_bytes(span.line, span.column) <= (at.lineno, at.col_offset)
    return starts_within and (at.end_lineno, at.end_col_offset) <= in_bytes(span.end_line, span.end_column)
