"""Where the commas and parentheses of a call are. The lowered tree leaves them out, and an edit needs them."""

import io
import tokenize

from msgspec import Struct

from auditor.sources.python import ir

# A line and a column, both from 1.
Point = tuple[int, int]

_IGNORED = (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.ENDMARKER, tokenize.INDENT, tokenize.DEDENT)


class ArgumentText(Struct, frozen=True):
    node: ir.Argument
    start: Point
    # After the value, with any parentheses around it.
    end: Point
    # After the comma that follows it, if one does.
    after_comma: Point | None


def arguments_of(call: ir.Call, lines: list[str]) -> list[ArgumentText] | None:
    """None if the text is not laid out as the tree says."""
    tokens = _tokens(call.span, lines)
    if not tokens or tokens[-1][0] != ")":
        return None
    depth, inside = 0, []
    for text, start, end in reversed(tokens):
        depth += (text in (")", "]", "}")) - (text in ("(", "[", "{"))
        if depth == 0:
            break
        inside.append((text, start, end, depth))
    pending = inside[:0:-1]
    found = []
    for argument in call.arguments:
        value_end = argument.value.span[2:]
        comma = next(
            (
                i
                for i, (text, start, _, depth) in enumerate(pending)
                if (text, depth) == (",", 1) and start >= value_end
            ),
            len(pending),
        )
        if not comma:
            return None
        after_comma = pending[comma][2] if comma < len(pending) else None
        found.append(ArgumentText(argument, pending[0][1], pending[comma - 1][2], after_comma))
        pending = pending[comma + 1 :]
    return found


def text_of(span: ir.Span, lines: list[str]) -> str:
    line, column, end_line, end_column = span
    chosen = lines[line - 1 : end_line]
    if len(chosen) != end_line - line + 1:
        return ""
    chosen[-1] = chosen[-1][: end_column - 1]
    return "\n".join(chosen)[column - 1 :]


def _tokens(span: ir.Span, lines: list[str]) -> list[tuple[str, Point, Point]]:
    def place(row: int, offset: int) -> Point:
        return span[0] + row - 1, offset + (span[1] - 1 if row == 1 else 1)

    # The parentheses keep its lines together, as whatever encloses it does.
    source = io.StringIO(f"({text_of(span, lines)})")
    try:
        tokens = [token for token in tokenize.generate_tokens(source.readline) if token.type not in _IGNORED]
    except (tokenize.TokenError, SyntaxError):
        return []
    return [
        (token.string if token.type == tokenize.OP else "", place(*token.start), place(*token.end))
        for token in tokens[1:-1]
    ]
