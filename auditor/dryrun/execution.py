"""Carries out a plan, from private scratch folders to a run and its recordings."""

import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from auditor.dryrun.attempt import Attempt, attempt
from auditor.dryrun.orders import Course
from auditor.dryrun.passes import Passes, combine
from auditor.dryrun.plan import Plan
from auditor.dryrun.resuming import second_pass
from auditor.dryrun.shortening import first_pass
from auditor.dryrun.supervisor import Progress, catching_interrupts
from auditor.model.errors import UsageError
from auditor.model.finding import Location
from auditor.model.recording import Recording
from auditor.model.run import Run


def execute(
    plan: Plan, watch: Iterable[Location] = (), on_progress: Callable[[Progress], None] | None = None
) -> tuple[Run, Recording]:
    """`watch` are the lines of which the recording is to say whether they ran."""
    passes = execute_passes(plan, watch, on_progress)
    return passes.run, passes.recording


def execute_passes(
    plan: Plan,
    watch: Iterable[Location] = (),
    on_progress: Callable[[Progress], None] | None = None,
    *,
    resume_arguments: Sequence[str] = (),
) -> Passes:
    """As `execute`, with the recording of each pass."""
    if sys.platform == "win32":
        raise UsageError("a dry run needs Linux; on Windows, use WSL2")
    with catching_interrupts() as signals, ExitStack() as folders:
        start_in = partial(attempt, watch=list(watch), signals=signals, on_progress=on_progress)

        def start(plan: Plan, course: Course) -> Attempt:
            name = folders.enter_context(tempfile.TemporaryDirectory(prefix="audit-", ignore_cleanup_errors=True))
            return start_in(plan, course, Path(name).resolve())

        first, second = first_pass(plan, start), None
        if plan.request.resume:
            first.main.run.resume, second = second_pass(plan, first, resume_arguments, start_in)
    return combine(first, second)
