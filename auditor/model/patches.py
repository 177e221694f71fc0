"""A patch as whole lines, which is how reviews and diffs show it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from auditor.model.finding import Edit, Patch


class LineChange(NamedTuple):
    """Lines `first` to `last` become `new`. `old` has at least one line; `new` may have none."""

    path: str
    first: int
    last: int
    old: list[str]
    new: list[str]


def line_changes(patch: Patch, sources: Mapping[str, Mapping[int, str]]) -> list[LineChange] | None:
    """In order, with edits on the same or adjacent lines joined. None if `sources` lacks a line that is edited."""
    groups: list[list[Edit]] = []
    for edit in sorted(patch.edits):
        previous = groups[-1][-1] if groups else None
        if previous and previous.path == edit.path and edit.line <= _last_line(previous) + 1:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    changes = []
    for group in groups:
        source, first, last = sources.get(group[0].path, {}), group[0].line, max(map(_last_line, group))
        if (
            last < first
            or last - first >= len(source)
            or any(number not in source for number in range(first, last + 1))
        ):
            return None
        old = [source[number] for number in range(first, last + 1)]
        changes.append(LineChange(group[0].path, first, last, old, _edited(old, first, group)))
    return changes


def _last_line(edit: Edit) -> int:
    """An edit that removes whole lines ends at the start of the next, which it leaves alone."""
    whole_lines = edit.end_line > edit.line and edit.column == edit.end_column == 1
    return edit.end_line - 1 if whole_lines else edit.end_line


def _edited(lines: list[str], first: int, edits: Iterable[Edit]) -> list[str]:
    text = "".join(f"{line}\n" for line in lines)

    def offset(line: int, column: int) -> int:
        return sum(len(before) + 1 for before in lines[: line - first]) + column - 1

    for edit in sorted(edits, reverse=True):
        text = text[: offset(edit.line, edit.column)] + edit.text + text[offset(edit.end_line, edit.end_column) :]
    return text.split("\n")[:-1]
