"""One line on a terminal that says how far a long scan has come."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from auditor.cli.streams import is_terminal
from auditor.report.inert import inert_line

QUIET_SECONDS = 0.5
REDRAW_SECONDS = 0.1
_ERASE_LINE = "\r\x1b[K"


@contextmanager
def scan_progress() -> Iterator[Callable[[str, int, int], None] | None]:
    """A callback for (stage, done, total), or None when standard error is not a terminal."""
    if not is_terminal(sys.stderr):
        yield None
        return
    due = time.monotonic() + QUIET_SECONDS
    drawn = False

    def update(stage: str, done: int, total: int) -> None:
        nonlocal due, drawn
        if time.monotonic() < due:
            return
        due, drawn = time.monotonic() + REDRAW_SECONDS, True
        line = f"{inert_line(stage)} {done:,}/{total:,}"
        print(_ERASE_LINE + line[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)

    try:
        yield update
    finally:
        if drawn:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
