"""What the reading of one file may cost. A few lines of shell can stand for gigabytes."""

from collections.abc import Iterator
from contextlib import contextmanager

MOST_COMMANDS = 20_000
DEEPEST = 100
# Counted in characters that are copied. A word, or a character that is parsed, costs as much as several.
MOST_WORK = 20_000_000
WORD_COST = 25
PARSING_COST = 5
# A document shows many commands, and one that uses everything up must not silence the others.
_RESERVE = 50_000


class ExhaustedError(Exception):
    """The rest of the script cannot be followed."""


class Budget:
    def __init__(self) -> None:
        self._work = MOST_WORK
        self._commands = 0
        self._depth = 0

    def begin_script(self) -> None:
        self._commands, self._work = 0, max(self._work, _RESERVE)

    def spend(self, work: int) -> None:
        self._work -= work
        if self._work < 0:
            raise ExhaustedError("the script expands to too much text")

    def count_command(self) -> None:
        self._commands += 1
        if self._commands > MOST_COMMANDS:
            raise ExhaustedError(f"the script runs more than {MOST_COMMANDS:,} commands")

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self._depth >= DEEPEST:
            raise ExhaustedError(f"the script is nested more than {DEEPEST} levels deep")
        self.spend(WORD_COST)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
