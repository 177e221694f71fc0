"""Reads YAML as the frameworks do: version 1.1, in which `no` is false. As in OmegaConf, `1e-3` is a number."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

from auditor.model.finding import Location
from auditor.sources.configs.tree import (
    MAX_DEPTH,
    MOST_DIGITS,
    TOO_DEEP,
    Entry,
    Malformed,
    Mapping,
    Node,
    Plain,
    Scalar,
    Sequence,
    printable,
)

# Counted with every alias expanded, as whoever walks the tree will meet them.
MAX_NODES = 200_000

_STANDARD_TAG = "tag:yaml.org,2002:"
_WORDS: dict[str, Plain] = {
    spelling: value
    for words, value in ((("null", "~", ""), None), (("true", "yes", "on"), True), (("false", "no", "off"), False))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][\d_]*|0x[\da-fA-F_]+|0b[01_]+|(?P<octal>0[0-7_]+))", re.ASCII)
_FLOAT = re.compile(r"([-+]?\d[\d_]*\.[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?|[-+]?\d[\d_]*[eE][-+]?\d+", re.ASCII)
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


class _RejectedError(Exception):
    def __init__(self, why: Malformed) -> None:
        self.why = why


def parse_yaml(text: str, name: str) -> tuple[Node, ...] | Malformed:
    """Each document of a text. `name` is the path that locations carry."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    text = text.removeprefix("\ufeff")
    try:
        with warnings.catch_warnings(action="ignore"):
            return tuple(_Composer(YAML(typ="safe", pure=True).parse(text), name).documents())
    except _RejectedError as rejected:
        return rejected.why
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        return _describe(error, text, name)


def yaml_scalar(text: str) -> Plain:
    """The value of a word without quotes."""
    if text in _WORDS:
        return _WORDS[text]
    if len(text) > MOST_DIGITS:
        return text
    try:
        if found := _INTEGER.fullmatch(text):
            return int(text.replace("_", ""), 8 if found["octal"] else 0)
        if _FLOAT.fullmatch(text):
            return float(text.replace("_", ""))
    except ValueError:
        return text
    return float(text.replace(".", "")) if _NOT_FINITE.fullmatch(text) else text


def _describe(error: Exception, text: str, name: str) -> Malformed:
    mark = getattr(error, "problem_mark", None)
    offset = min(mark.index if mark else getattr(error, "position", 0), max(len(text.rstrip()) - 1, 0))
    line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
    reason = getattr(error, "problem", None) or getattr(error, "reason", None) or str(error) or "it is not YAML"
    return Malformed(reason, Location(name, line, column, line, column + 1))


class _Composer:
    """Builds trees from the parser's events. The library's own composer drops repeated keys and expands bombs."""

    def __init__(self, events: Iterator[Any], name: str) -> None:
        self.events, self.name = events, name
        # Each with the nodes and the levels that an alias of it adds.
        self.anchors: dict[str, tuple[Node, int, int]] = {}
        self.nodes = 0
        self.deepest = 0

    def documents(self) -> Iterator[Node]:
        for event in self.events:
            if _kind(event) == "DocumentStart":
                self.anchors.clear()
                yield self._node(next(self.events), 0)

    def _span(self, event: Any, last: Location | None = None) -> Location:
        start, end = event.start_mark, event.end_mark
        ending = (last.end_line, last.end_column) if last else (end.line + 1, end.column + 1)
        return Location(self.name, start.line + 1, start.column + 1, *max(ending, (start.line + 1, start.column + 1)))

    def _count(self, event: Any, nodes: int, depth: int) -> None:
        self.nodes += nodes
        self.deepest = max(self.deepest, depth)
        if self.nodes > MAX_NODES:
            reason = f"it expands to more than {MAX_NODES:,} values"
        elif depth > MAX_DEPTH:
            reason = TOO_DEEP
        else:
            return
        raise _RejectedError(Malformed(reason, self._span(event), refused=True))

    def _node(self, event: Any, depth: int) -> Node:
        if _kind(event) == "Alias":
            return self._alias(event, depth)
        if event.anchor in self.anchors:
            # The standard allows it, and PyYAML does not.
            raise _RejectedError(Malformed(f"found duplicate anchor {event.anchor!r}", self._span(event)))
        nodes_before, deepest_before = self.nodes, self.deepest
        self.deepest = depth
        self._count(event, 1, depth)
        tag = str(event.tag) if event.tag else None
        custom = tag if tag and (not tag.startswith(_STANDARD_TAG) or "python/" in tag) else None
        node: Node
        if _kind(event) == "Scalar":
            is_text = tag == f"{_STANDARD_TAG}str" or (event.style and (custom or not tag))
            text = printable(event.value)
            node = Scalar(text if is_text else yaml_scalar(text), self._span(event), custom)
        else:
            if event.anchor:
                self.anchors[event.anchor] = (Scalar(None, self._span(event)), MAX_NODES + 1, 0)  # it may hold itself
            children, at = self._children(event, depth)
            is_mapping = _kind(event) == "MappingStart"
            node = Mapping(_entries(children), at, custom) if is_mapping else Sequence(tuple(children), at, custom)
        if event.anchor:
            self.anchors[event.anchor] = (node, self.nodes - nodes_before, self.deepest - depth)
        self.deepest = max(self.deepest, deepest_before)
        return node

    def _alias(self, event: Any, depth: int) -> Node:
        if event.anchor not in self.anchors:
            raise _RejectedError(Malformed(f"found undefined alias {event.anchor!r}", self._span(event)))
        node, nodes, levels = self.anchors[event.anchor]
        self._count(event, nodes, depth + levels)
        return node

    def _children(self, opening: Any, depth: int) -> tuple[list[Node], Location]:
        children: list[Node] = []
        last = self._span(opening)
        while not _kind(event := next(self.events)).endswith("End"):
            children.append(self._node(event, depth + 1))
            last = self._span(event) if _kind(event) == "Alias" else children[-1].at
        return children, self._span(opening, self._span(event) if opening.flow_style else last)


def _kind(event: object) -> str:
    return type(event).__name__.removesuffix("Event")


def _entries(children: list[Node]) -> tuple[Entry, ...]:
    own: list[Entry] = []
    merged: dict[Plain, Entry] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key, Scalar):
            raise _RejectedError(Malformed("found a list or a mapping as a key", key.at))
        if key.value != "<<":
            own.append(Entry(key, value))
            continue
        # In a list of merges the first wins.
        for source in reversed(value.items) if isinstance(value, Sequence) else (value,):
            if not isinstance(source, Mapping):
                raise _RejectedError(Malformed("`<<` needs a mapping or a list of mappings", key.at))
            merged |= source.effective()
    written = {entry.key.value for entry in own}
    return (*(entry for name, entry in merged.items() if name not in written), *own)
