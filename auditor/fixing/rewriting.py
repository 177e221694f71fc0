"""Applies edits to a file's bytes, leaving all other bytes as they are."""

import io
import re
import tokenize
from collections.abc import Iterable

from auditor.model.finding import Edit

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class CannotEdit(Exception):
    """Its message is a phrase to follow the file's name."""


def rewrite(source: bytes, edits: Iterable[Edit]) -> bytes:
    """The edits must not overlap. New lines end as the line that they are added to does."""
    text, encoding = decode(source)
    lines = _LINE.findall(text)
    starts = [0]
    for line in lines:
        starts.append(starts[-1] + len(line))

    def offset(line: int, column: int) -> int:
        room = len(lines[line - 1].rstrip("\r\n")) if 1 <= line <= len(lines) else 0
        if not (1 <= line <= len(starts) and 1 <= column <= room + 1):
            raise CannotEdit("changed after it was scanned")
        return starts[line - 1] + column - 1

    for edit in sorted(edits, reverse=True):
        start, end = offset(edit.line, edit.column), offset(edit.end_line, edit.end_column)
        text = text[:start] + edit.text.replace("\n", _line_end(lines[: edit.line])) + text[end:]
    try:
        return text.encode(encoding)
    except UnicodeError as error:
        raise CannotEdit(f"cannot hold the new text in its encoding, {encoding}") from error


def overlap(one: Edit, other: Edit) -> bool:
    """Equal edits do not: the same import may be added for two findings."""
    if one.path != other.path or one == other:
        return False
    starts, ends = (one.line, one.column), (one.end_line, one.end_column)
    other_starts, other_ends = (other.line, other.column), (other.end_line, other.end_column)
    return starts < other_ends and other_starts < ends


def decode(source: bytes) -> tuple[str, str]:
    """The text with its own line ends, and the encoding that gives these very bytes back."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
        text = source.decode(encoding)
        if text.encode(encoding) == source:
            return text, encoding
    except (SyntaxError, UnicodeError, LookupError):
        pass
    raise CannotEdit("has bytes that would not survive being decoded and written back")


def _line_end(lines: list[str]) -> str:
    ends = (line[len(line.rstrip("\r\n")) :] for line in reversed(lines))
    return next(filter(None, ends), "\n")
