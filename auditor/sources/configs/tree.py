"""A config file as a tree in which every key and value knows its place."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from auditor.model.finding import Location

Plain: TypeAlias = bool | int | float | str | None

# Real configs nest less than a dozen levels, and everything that walks a tree recurses.
MAX_DEPTH = 64
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
# Python refuses to print a much longer one.
MOST_DIGITS = 400


@dataclass(frozen=True, slots=True)
class Scalar:
    value: Plain
    at: Location
    # A YAML tag that is not one of the standard's: `!include`.
    tag: str | None = None


@dataclass(frozen=True, slots=True)
class Sequence:
    items: tuple[Node, ...]
    at: Location
    tag: str | None = None


@dataclass(frozen=True, slots=True)
class Entry:
    key: Scalar
    value: Node


@dataclass(frozen=True, slots=True)
class Mapping:
    # As written, repeated keys included.
    entries: tuple[Entry, ...]
    at: Location
    tag: str | None = None

    def effective(self) -> dict[Plain, Entry]:
        """The entries that a parser keeps: the last of each key."""
        return {entry.key.value: entry for entry in self.entries}

    def entry(self, *keys: Plain) -> Entry | None:
        """The entry that these keys lead to, each one level down."""
        found = self.effective().get(keys[0])
        if found is None or len(keys) == 1:
            return found
        return found.value.entry(*keys[1:]) if isinstance(found.value, Mapping) else None

    def get(self, *keys: Plain) -> Node | None:
        found = self.entry(*keys)
        return found.value if found else None


Node: TypeAlias = Scalar | Sequence | Mapping


@dataclass(frozen=True, slots=True)
class Malformed:
    """Why a text gives no tree."""

    reason: str
    at: Location
    # The text may be valid, but is more than we are willing to expand.
    refused: bool = False
    # What it says to a person, if only the way it was saved is at fault.
    meant: Node | None = None
    kind: Literal["syntax", "byte-order-mark", "several-documents"] = "syntax"


def as_meant(content: Node | Malformed) -> Node | None:
    return content.meant if isinstance(content, Malformed) else content


def printable(text: str) -> str:
    """An escape can spell half of a surrogate pair, which no report could hold."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def plain(node: Node) -> object:
    """The dicts, lists and scalars that a parser would return."""
    if isinstance(node, Mapping):
        return {key: plain(entry.value) for key, entry in node.effective().items()}
    return [plain(item) for item in node.items] if isinstance(node, Sequence) else node.value


def mappings(node: Node) -> Iterator[Mapping]:
    """Every mapping in a tree, outermost first. One that has aliases comes once for each."""
    if isinstance(node, Mapping):
        yield node
        for entry in node.entries:
            yield from mappings(entry.value)
    elif isinstance(node, Sequence):
        for item in node.items:
            yield from mappings(item)
