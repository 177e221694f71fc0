"""What goes wrong when several ranks make the same write."""

from collections.abc import Sequence
from typing import Literal

from auditor.analysis.domain.choices import when_equal
from auditor.analysis.domain.rank_conditions import OTHER_RANK
from auditor.analysis.domain.rank_variation import varies_by_rank
from auditor.analysis.domain.values import External, Unknown
from auditor.analysis.queries.process.lockstep import side_of, syncs
from auditor.analysis.queries.process.samples import Samples
from auditor.analysis.queries.process.training_loaders import called_name
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.data import LoaderRead
from auditor.analysis.timeline.events.files import FileRead, Filled, Written
from auditor.analysis.timeline.events.models import Backward, OptimizerStep
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks.writers import ASKS_IF_THERE, TABLE_FORMATS, TRACKER_LOGS

Hazard = Literal[
    "checkpoint", "different", "read back", "rewritten", "table", "remove", "runs",
    "same", "cache", "log", "folder", "empty runs",
]  # fmt: skip

SLIGHT: frozenset[Hazard] = frozenset({"same", "cache", "log", "folder", "empty runs"})


def hazard_of(timeline: Timeline, write: Written, fills: Sequence[Filled]) -> Hazard | None:
    """`fills` are those that several ranks make. Opening a file to append to it changes nothing."""
    match write.kind:
        case "folder":
            return "folder"
        case "remove":
            return "cache" if _is_for_want_of_a_file(timeline, write) else "remove"
        case "tracker":
            return "empty runs" if _is_logged_by_one(timeline) else "runs"
        case "events":
            has_own_figures = any(fill.data for fill in fills)
            return "runs" if has_own_figures else "log" if fills else "empty runs"
        case "append":
            return _of_appending(timeline, write, fills) if fills else None
    if _is_a_checkpoint(timeline, write, fills):
        return "checkpoint"
    if any(_is_a_ranks_own(timeline, batch) for fill in fills for batch in fill.data):
        return "different"
    if _is_read_meanwhile(timeline, write):
        return "cache" if _is_for_want_of_a_file(timeline, write) else "read back"
    is_a_result = any(fill.data for fill in fills)
    return "rewritten" if is_a_result and _recurs(timeline, write) else "same"


def is_after_a_step(timeline: Timeline, event: Event) -> bool:
    return any(step.precedes(event) for step in _steps(timeline))


def _steps(timeline: Timeline) -> list[Event]:
    return [*timeline.of(Backward), *timeline.of(OptimizerStep)]


def _is_a_checkpoint(timeline: Timeline, write: Written, fills: Sequence[Filled]) -> bool:
    """What a format for weights is given after training is one, even if the scan lost its way there."""
    contents = {fill.content for fill in fills}
    if is_after_a_step(timeline, write):
        may_be_one = write.kind == "tensors" and "unknown" in contents
        return "weights" in contents or (may_be_one and not _is_for_want_of_a_file(timeline, write))
    # Weights that are yet to be trained can be made again.
    return "weights" in contents and (_recurs(timeline, write) or not timeline.trains)


def _is_for_want_of_a_file(timeline: Timeline, write: Written) -> bool:
    """As a download or a cache is, which only the first run makes."""
    asked = (call.result for call in timeline.calls if called_name(call) in ASKS_IF_THERE)
    found = (test for answer in asked if isinstance(answer, Unknown) for test in answer.tests.values())
    return any(not write.guard.given(~there).implies(write.guard.given(there)) for there in found)


def _is_logged_by_one(timeline: Timeline) -> bool:
    logs = (call for call in timeline.calls if isinstance(call.callee, External) and call.callee.name in TRACKER_LOGS)
    return {side_of(call.guard, timeline) for call in logs} == {"first"}


def _of_appending(timeline: Timeline, write: Written, fills: Sequence[Filled]) -> Hazard:
    has_rows = any(fill.content != "settings" or fill.data or _recurs(timeline, fill) for fill in fills)
    return "table" if has_rows and write.target.name.endswith(TABLE_FORMATS) else "log"


def _is_a_ranks_own(timeline: Timeline, batch: Unknown) -> bool:
    """Ranks that each go through a whole data set in order, as many do to evaluate, come to the same results."""
    read = next((read for read in timeline.of(LoaderRead) if read.batch is batch), None)
    if read is None or read.split_indexed or read.split_streams:
        return True
    varies = "yes" in (varies_by_rank(read.built.dataset), varies_by_rank(read.built.sample))
    samples = Samples(timeline, read)
    return varies or samples.are_split_by_sampler or not samples.are_in_order


def _recurs(timeline: Timeline, event: Event) -> bool:
    """In each step or epoch. Other loops write one file after another, each of them once."""
    loops = event.context.enclosing("loop")
    return any(loop.over_batches or any(step.within(loop) for step in _steps(timeline)) for loop in loops)


def _is_read_meanwhile(timeline: Timeline, write: Written) -> bool:
    """With nothing between the write and the read that makes the ranks wait for each other."""
    path, when = write.target.path, write.guard & OTHER_RANK
    reads = [read for read in timeline.of(FileRead) if when_equal(read.path, path) & read.guard & when]
    waits = [sync.event for sync in syncs(timeline)] if reads else []
    return any(all(wait.precedes(read) == wait.precedes(write) for wait in waits) for read in reads)
