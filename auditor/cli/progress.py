"""Says how far a long scan or a dry run has come."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from auditor.cli.streams import is_terminal, tell
from auditor.model.units import format_bytes
from auditor.report.inert import inert_line
from auditor.report.wording import count

if TYPE_CHECKING:
    from auditor.pipeline.dry_running import Progress

QUIET_SECONDS = 0.5
REDRAW_SECONDS = 0.1
LOG_SECONDS = 30
_ERASE_LINE = "\r\x1b[K"


@contextmanager
def scan_progress() -> Iterator[Callable[[str, int, int], None]]:
    """A callback for (stage, done, total). A log gets a whole line now and then."""
    on_terminal = is_terminal(sys.stderr)
    due = time.monotonic() + (QUIET_SECONDS if on_terminal else LOG_SECONDS)
    drawn = False

    def update(stage: str, done: int, total: int) -> None:
        nonlocal due, drawn
        # A stage may be one long job, so its start is always shown.
        if time.monotonic() < due and not (on_terminal and done == 0):
            return
        due, drawn = time.monotonic() + (REDRAW_SECONDS if on_terminal else LOG_SECONDS), on_terminal
        (_draw if on_terminal else tell)(f"{inert_line(stage)} {done:,}/{total:,}")

    try:
        yield update
    finally:
        if drawn:
            _draw("")


@contextmanager
def live_progress(script: str) -> Iterator[Callable[["Progress"], None] | None]:
    if not is_terminal(sys.stderr):
        yield None
        return

    def draw(line: str) -> None:
        # The terminal may have gone, and the job must still be ended and reported.
        with suppress(OSError):
            _draw(line)

    def update(now: "Progress") -> None:
        stage = f"{count(now.ranks, 'rank')}, step {now.step} of {now.steps}" if now.ranks else "starting"
        draw(f"Running {inert_line(now.job or script)}: {stage}, {format_bytes(now.memory_bytes)}, {now.seconds:.0f} s")

    draw(f"Scanning {inert_line(script)}")
    try:
        yield update
    finally:
        draw("")


def _draw(line: str) -> None:
    print(_ERASE_LINE + line[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)
