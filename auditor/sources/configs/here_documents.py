"""JSON that a shell script writes from a here-document."""

import re
from collections.abc import Iterator
from dataclasses import replace

from auditor.sources.configs.json_reader import parse_json
from auditor.sources.configs.tree import Mapping, Node, Scalar, Sequence

_HERE_DOCUMENT = re.compile(
    r"^[^#\n]*<<-?[ \t]*['\"]?(?P<end>\w+)['\"]?[^\n]*\n(?P<body>\s*\{.*?)\n[ \t]*(?P=end)$", re.MULTILINE | re.DOTALL
)
_EXPANSION = re.compile(r"\$(?:\w+|\{[^{}\n]*\}|\(\([^\n]*\)\)|\([^()\n]*\))|`[^`\n]*`")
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

    for found in _HERE_DOCUMENT.finditer(script):
        body = _EXPANSION.sub(lambda expansion: "1" * len(expansion[0]), found["body"])
        tree = parse_json("\n" * script.count("\n", 0, found.start("body")) + body, name, lenient=True)
        if isinstance(tree, Mapping) and isinstance(marked := mark(tree), Mapping):
            yield marked
