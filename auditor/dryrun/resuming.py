"""The second pass: the job is started again, on the files that the first one saved."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from auditor.dryrun.attempt import Attempt
from auditor.dryrun.orders import Course
from auditor.dryrun.plan import Plan
from auditor.dryrun.scratch import Scratch
from auditor.dryrun.shortening import FirstPass
from auditor.model.probe_events import Loaded, MemoryMeasured, Saved
from auditor.model.run import Resumption
from auditor.probe.file_names import native, portable, printable
from auditor.probe.protection.overlay import PLANTED_AT

_LOG = re.compile(r"\.(log|csv|jsonl|lock)$|tfevents")
# A file's time comes from a coarser clock than an event's.
_CLOCK_TICK_SECONDS = 0.02


def second_pass(
    plan: Plan, first: FirstPass, arguments: Sequence[str], start: Callable[[Plan, Course, Scratch], Attempt]
) -> tuple[Resumption, Attempt | None]:
    """`arguments` follow the script's own. Epochs stay whole, since a resumed job may have only one left."""
    source = first.short or first.main
    saved = dict(_saved_files(plan, source))
    resumption = Resumption(saved=sorted(_name_of(path, plan) for path in saved))
    if not saved or not first.main.recording.completed:
        return resumption, None
    request = replace(plan.request, arguments=[*plan.request.arguments, *arguments])
    second = start(replace(plan, request=request), Course(saved=saved), source.scratch)
    resumption.read = sorted({_name_of(event.path, plan) for event in second.journals.all(Loaded)})
    resumption.outcome, resumption.steps, resumption.command = second.run.outcome, second.run.steps, second.run.command
    return resumption, second


def _saved_files(plan: Plan, source: Attempt) -> Iterator[tuple[str, list[int]]]:
    """What was written once training had begun, by any means, in the project or beside a checkpoint. Logs aside."""
    steps = source.journals.all(MemoryMeasured)
    checkpoints = {Path(native(event.path)) for event in source.journals.all(Saved)}
    folders = {plan.root.resolve(), plan.cwd.resolve(), *(path.parent for path in checkpoints)}
    shadow = source.scratch.shadow / "files"
    copies = {Path("/", path.relative_to(shadow)): path for path in _files_in(shadow)}
    unguarded = [
        *checkpoints,
        *(path for each in plan.request.writable for path in _files_in((plan.cwd / each).resolve())),
    ]
    for name, path in ({path: path for path in unguarded} | copies).items():
        try:
            status = path.lstat()
        except OSError:
            continue
        is_new = bool(steps) and status.st_ctime >= steps[0].time - _CLOCK_TICK_SECONDS
        is_state = name in checkpoints or (not folders.isdisjoint(name.parents) and not _LOG.search(name.name))
        if is_new and is_state and status.st_mtime != PLANTED_AT and stat.S_ISREG(status.st_mode):
            yield portable(name), [status.st_ino, status.st_mtime_ns]


def _files_in(folder: Path) -> Iterator[Path]:
    return (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def _name_of(path: str, plan: Plan) -> str:
    return printable(path.removeprefix(f"{portable(plan.root.resolve())}/"))
