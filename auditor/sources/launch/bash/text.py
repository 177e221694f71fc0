"""Strings that remember where each character was written, through variables, quoting and `eval`."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from auditor.model.finding import Location
from auditor.model.launch import Argument
from auditor.sources.launch.words import UNKNOWN

# Stands for the folder that the first script is started in, which is worked out last.
START = "\ue000"
# Stands for the first script's own arguments.
FORWARDED = "\ue001"
# The origin of a character that no file holds.
NOWHERE = -1


@dataclass(frozen=True, slots=True)
class Text:
    chars: str = ""
    # For each character, an offset among the `Sources`, or below zero the number of a mark.
    origins: tuple[int, ...] = ()

    def __getitem__(self, part: slice) -> "Text":
        return Text(self.chars[part], self.origins[part])

    def __add__(self, other: "Text") -> "Text":
        return Text(self.chars + other.chars, self.origins + other.origins)

    def __len__(self) -> int:
        return len(self.chars)

    @property
    def known(self) -> bool:
        return UNKNOWN not in self.chars and FORWARDED not in self.chars

    def without(self, pattern: re.Pattern[str]) -> "Text":
        """Each match gives way to its first group, if that took part."""
        kept, position = [], 0
        for found in pattern.finditer(self.chars):
            kept += [self[position : found.start()], self[slice(*found.span(1))]]
            position = found.end()
        return joined([*kept, self[position:]]) if kept else self

    def split(self) -> list["Text"]:
        return [self[found.start() : found.end()] for found in re.finditer(r"[^ \t\n]+", self.chars)]

    def rewritten(self, chars: str) -> "Text":
        """Another string that is made from this one's end."""
        return Text(chars, (self.origins[-1] if self.origins else NOWHERE,) * len(chars))


def made_up(chars: str) -> Text:
    return Text(chars, (NOWHERE,) * len(chars))


def joined(texts: Iterable[Text], between: str = "") -> Text:
    parts = list(texts)
    if between:
        parts = [part for text in parts for part in (made_up(between), text)][1:]
    return Text("".join(part.chars for part in parts), tuple(chain.from_iterable(part.origins for part in parts)))


def size_of(texts: Iterable[Text]) -> int:
    """Their length if they were joined by blanks."""
    return sum(len(text.chars) + 1 for text in texts)


class Mark(NamedTuple):
    """The expression that a computed or unknown value came from."""

    location: Location | None
    variable: str | None = None
    expanded_once: bool = False


class Sources:
    """The files that one reading has opened."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._files: list[tuple[str, list[int]]] = []
        self._size = 0
        self._marks = [Mark(None)]
        self._defaults: set[int] = set()
        self._read_again: set[int] = set()

    def add(self, path: str, content: str) -> Text:
        start, self._size = self._size, self._size + len(content) + 1
        self._starts.append(start)
        self._files.append((path, [0, *(found.end() for found in re.finditer("\n", content))]))
        return Text(content, tuple(range(start, start + len(content))))

    def marked(self, chars: str, written: Text, variable: str | None = None, expanded_once: bool = False) -> Text:
        return self._stamped(chars, Mark(self.locate(written), variable, expanded_once))

    def placed(self, chars: str, location: Location) -> Text:
        return self._stamped(chars, Mark(location))

    def note_default(self, text: Text) -> None:
        self._defaults.update(origin for origin in text.origins if origin != NOWHERE)

    def note_read_again(self, text: Text) -> None:
        self._read_again.update(origin for origin in text.origins if origin < NOWHERE)

    def is_default(self, text: Text) -> bool:
        return not self._defaults.isdisjoint(text.origins)

    def locate(self, text: Text) -> Location | None:
        """Of a text that is put together from several places, the last."""
        origins = [origin for origin in text.origins if origin != NOWHERE]
        if not origins or origins[-1] < 0:
            return self._marks[-origins[-1] - 1].location if origins else None
        first = len(origins) - 1
        # Quotes and continuations leave small gaps.
        while first and origins[first - 1] >= 0 and 0 <= origins[first] - origins[first - 1] <= 3:
            first -= 1
        return self._between(origins[first], origins[-1])

    def argument(self, text: Text, otherwise: Location) -> Argument:
        mark = self._marks[-text.origins[-1] - 1] if text.origins and text.origins[-1] < 0 else Mark(None)
        location = self.locate(text) or otherwise
        read_again = not self._read_again.isdisjoint(text.origins[-1:])
        return Argument(text.chars, location, self.is_default(text), mark.variable, mark.expanded_once, read_again)

    def _stamped(self, chars: str, mark: Mark) -> Text:
        self._marks.append(mark)
        return Text(chars, (-len(self._marks),) * len(chars))

    def _between(self, first: int, last: int) -> Location:
        index = bisect_right(self._starts, last) - 1
        (path, lines), start = self._files[index], self._starts[index]
        first, last = max(first - start, 0), last - start
        line, end_line = bisect_right(lines, first), bisect_right(lines, last)
        return Location(path, line, first - lines[line - 1] + 1, end_line, last - lines[end_line - 1] + 2)
