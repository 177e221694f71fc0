"""JSON that a shell script writes from a here-document."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace

from auditor.sources.configs.json_reader import parse_json
from auditor.sources.configs.tree import Mapping, Node, Scalar, Sequence

_OPENING = re.compile(r"[^#]*<<-?[ \t]*['\"]?(\w+)")
_EXPANSION = re.compile(r"\$(?:\w+|\{[^{}\n]*\}|\(\([^\n]{0,200}\)\)|\([^()\n]*\))|`[^`\n]*`")
EXPANDED = "!shell"


def json_here_documents(script: str, name: str) -> Iterator[Mapping]:
    """Those that parse with a number for each expansion. A value that holds one gets the tag `EXPANDED`."""
    lines = script.split("\n")

    def mark(node: Node) -> Node:
        if isinstance(node, Mapping):
            entries = (replace(entry, value=mark(entry.value)) for entry in node.entries if not is_expanded(entry.key))
            return replace(node, entries=tuple(entries))
        if isinstance(node, Sequence):
            return replace(node, items=tuple(map(mark, node.items)))
        return replace(node, tag=EXPANDED) if is_expanded(node) else node

    def is_expanded(scalar: Scalar) -> bool:
        return bool(_EXPANSION.search(lines[scalar.at.line - 1][scalar.at.column - 1 : scalar.at.end_column - 1]))

    for first_line, body in _bodies_in_braces(lines):
        filled = _EXPANSION.sub(lambda expansion: "1" * len(expansion[0]), body)
        tree = parse_json(filled, name, lenient=True, first_line=first_line)
        if isinstance(tree, Mapping) and isinstance(marked := mark(tree), Mapping):
            yield marked


def _bodies_in_braces(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Each with the number of its first line. One inside another counts, since a script may write a script."""
    indices: dict[str, list[int]] = {}
    for index, line in enumerate(lines):
        indices.setdefault(line.lstrip(" \t"), []).append(index)
    covered = 0
    for index, line in enumerate(lines):
        if index < covered or not (opening := _OPENING.match(line)):
            continue
        ends = indices.get(opening[1], [])
        following = bisect_right(ends, index)
        first = next((number for number in range(index + 1, len(lines)) if lines[number].strip()), index)
        if following < len(ends) and lines[first].lstrip().startswith("{"):
            covered = ends[following]
            yield index + 2, "\n".join(lines[index + 1 : covered])
