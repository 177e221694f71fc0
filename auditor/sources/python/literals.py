"""The values of number and string literals. A value that JSON cannot hold becomes Opaque."""

import ast
import math
import re
import warnings

from auditor.sources.python import ir

_ESCAPE_OR_BRACES = re.compile(r"\\(?:N\{[^}]*\}|[0-7]{1,3}|x\w{2}|u\w{4}|U\w{8}|[\n\\'\"abfnrtv])|\{\{|\}\}")
_BRACES = re.compile(r"\{\{|\}\}")
_SURROGATE = re.compile("[\ud800-\udfff]")


def integer(span: ir.Span, written: str) -> ir.Constant | ir.Opaque:
    try:
        value = int(written, 0)
    except ValueError:  # more digits than Python converts
        return ir.Opaque(span)
    return ir.Constant(span, value) if value < 2**63 else ir.Opaque(span)


def real(span: ir.Span, written: str) -> ir.Constant | ir.Opaque:
    value = float(written)
    return ir.Constant(span, value) if math.isfinite(value) else ir.Opaque(span)


def string(span: ir.Span, written: str) -> ir.Constant | ir.Opaque:
    """A whole string literal, with its prefix and quotes."""
    if written[0] in "'\"" and "\\" not in written:
        quotes = 3 if written[:3] in ('"""', "'''") else 1
        return ir.Constant(span, written[quotes:-quotes])
    try:
        return _text(span, _evaluate(written))
    except (SyntaxError, ValueError):
        return ir.Opaque(span)


def formatted_text(span: ir.Span, written: str, *, raw: bool) -> ir.Constant | ir.Opaque:
    """The text between two fields of an f-string."""
    try:
        return _text(span, (_BRACES if raw else _ESCAPE_OR_BRACES).sub(_unescape, written))
    except (SyntaxError, ValueError):
        return ir.Opaque(span)


def _unescape(match: re.Match[str]) -> str:
    return str(_evaluate(f'"{match[0]}"')) if match[0].startswith("\\") else match[0][0]


def _evaluate(literal: str) -> object:
    with warnings.catch_warnings(action="ignore"):  # unknown escapes such as "\d"
        return ast.literal_eval(literal)


def _text(span: ir.Span, value: object) -> ir.Constant | ir.Opaque:
    return ir.Constant(span, value) if isinstance(value, str) and not _SURROGATE.search(value) else ir.Opaque(span)
