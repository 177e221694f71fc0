"""Reads JSON, strictly or as Hjson, which is what DeepSpeed opens a file with.

The real parser judges the text and reads each token. Only the positions are added here.
"""

import json
import re
from bisect import bisect_right
from dataclasses import replace

import hjson
from hjson import decoder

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

_STRICT = json.JSONDecoder()
_LENIENT = hjson.HjsonDecoder()
_LARGEST_NUMBER = 10**MOST_DIGITS


def parse_json(text: str, name: str, *, lenient: bool = False, first_line: int = 1) -> Node | Malformed:
    """`name` is the path that locations carry."""
    if lenient:
        text = text.removeprefix("\ufeff")
    walker = _Walker(text, name, lenient, first_line)
    try:
        (hjson if lenient else json).loads(text)
        return walker.document()
    except (json.JSONDecodeError, hjson.HjsonDecodeError) as error:
        reason = error.msg.replace(" %r", "").removesuffix(" at").removesuffix(" starting")
        found = Malformed(reason[0].lower() + reason[1:], walker.character(error.pos))
        # The parsers have no class of its own for this error.
        return replace(found, kind="several-documents") if error.msg == "Extra data" else found
    except RecursionError:
        return Malformed(TOO_DEEP, walker.character(0), refused=True)
    except IndexError:
        return Malformed("it ends in the middle of a comment or a string", walker.character(len(text)))
    except (ValueError, OverflowError):
        return Malformed("a number in it is too large", walker.character(0), refused=True)


class _Walker:
    """Goes through a text that is known to be valid."""

    def __init__(self, text: str, name: str, lenient: bool, first_line: int) -> None:
        self.text, self.name, self.lenient, self.first_line = text, name, lenient, first_line
        self.line_starts = [0, *(found.end() for found in re.finditer("\n", text))]

    def span(self, start: int, end: int) -> Location:
        return Location(self.name, *self._position(start), *self._position(end))

    def character(self, offset: int) -> Location:
        line, column = self._position(min(offset, max(len(self.text.rstrip()) - 1, 0)))
        return Location(self.name, line, column, line, column + 1)

    def _position(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self.line_starts, offset)
        return self.first_line + line - 1, offset - self.line_starts[line - 1] + 1

    def _skip(self, offset: int, punctuation: str = "") -> int:
        found, offset = decoder.getNext(self.text, offset)
        return self._skip(offset + 1) if found and found == punctuation else offset

    def document(self) -> Node:
        start = self._skip(0)
        if self.lenient and not self.text.startswith(("{", "["), start) and isinstance(hjson.loads(self.text), dict):
            return self._mapping(start, start, 0)[0]  # Hjson needs no outer braces
        return self._value(start, 0)[0]

    def _value(self, start: int, depth: int) -> tuple[Node, int]:
        if depth > MAX_DEPTH:
            raise RecursionError
        if self.text[start] == "{":
            return self._mapping(start, start + 1, depth)
        if self.text[start] == "[":
            return self._sequence(start, depth)
        value, end = _LENIENT.scan_once(self.text, start) if self.lenient else _STRICT.raw_decode(self.text, start)
        if isinstance(value, int) and abs(value) >= _LARGEST_NUMBER:
            raise OverflowError
        return self._scalar(value, start, end), end

    def _scalar(self, value: Plain, start: int, end: int) -> Scalar:
        at = self.span(start, start + len(self.text[start:end].rstrip()))
        return Scalar(printable(value) if isinstance(value, str) else value, at)

    def _mapping(self, start: int, offset: int, depth: int) -> tuple[Node, int]:
        entries = []
        offset = self._skip(offset)
        while offset < len(self.text) and self.text[offset] != "}":
            name, end = decoder.scanKeyName(self.text, offset)
            key = self._scalar(name, offset, end)
            value, end = self._value(self._skip(end, ":"), depth + 1)
            entries.append(Entry(key, value))
            offset = self._skip(end, ",")
        end = min(offset + 1, len(self.text))
        return Mapping(tuple(entries), self.span(start, end)), end

    def _sequence(self, start: int, depth: int) -> tuple[Node, int]:
        items = []
        offset = self._skip(start + 1)
        while self.text[offset] != "]":
            item, end = self._value(offset, depth + 1)
            items.append(item)
            offset = self._skip(end, ",")
        return Sequence(tuple(items), self.span(start, offset + 1)), offset + 1
