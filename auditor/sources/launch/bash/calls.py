"""A command whose words have been expanded."""

from typing import NamedTuple

from auditor.model.finding import Location
from auditor.sources.launch.bash.text import Text


class Call(NamedTuple):
    words: list[Text]
    # For each word, the place where the script spells it.
    places: list[Location]
    # Its here-document.
    given: Text | None = None
    # Its first word begins a command in a file.
    stands_alone: bool = False

    def after(self, count: int) -> "Call":
        return Call(self.words[count:], self.places[count:], self.given)

    @property
    def location(self) -> Location:
        first, last = self.places[0], self.places[-1]
        if first.path != last.path or last < first:
            return first
        return Location(first.path, first.line, first.column, last.end_line, last.end_column)
