"""What goes wrong when several ranks make the same write."""

from collections.abc import Sequence
from typing import Literal

from auditor.analysis.domain.choices import when_equal
from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.rank_conditions import OTHER_RANK
from auditor.analysis.domain.rank_variation import varies_by_rank
from auditor.analysis.domain.values import FALSE, NONE, Unknown, Value
from auditor.analysis.queries.process.lockstep import syncs
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.data import LoaderRead
from auditor.analysis.timeline.events.files import FileRead, Filled, Written
from auditor.analysis.timeline.events.models import Backward, OptimizerStep
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks.writers import TABLE_FORMATS
from auditor.model.finding import Harm

Hazard = Literal[
    "checkpoint", "different", "read back", "rewritten", "table", "remove", "runs",
    "same once", "log", "folder", "empty runs",
]  # fmt: skip

_SLIGHT: frozenset[Hazard] = frozenset({"same once", "log", "folder", "empty runs"})


def harm_of(hazard: Hazard) -> Harm:
    return "slight" if hazard in _SLIGHT else "real"


def hazard_of(timeline: Timeline, write: Written, fills: Sequence[Filled]) -> Hazard | None:
    """`fills` are those that several ranks make. Opening a file to append to it changes nothing."""
    match write.kind:
        case "remove" | "folder":
            return write.kind
        case "tracker":
            return "runs"
        case "events":
            return "runs" if fills else "empty runs"
        case "append":
            return _of_appending(timeline, write, fills) if fills else None
    contents = {fill.content for fill in fills}
    # What a format for weights is given after training is a checkpoint, even if the scan lost its way there.
    if "weights" in contents or (
        write.kind == "tensors" and "unknown" in contents and is_after_a_step(timeline, write)
    ):
        return "checkpoint"
    if any(_is_a_ranks_own(timeline, batch) for fill in fills for batch in fill.data):
        return "different"
    if _is_read_meanwhile(timeline, write):
        return "read back"
    return "rewritten" if _recurs(timeline, write) else "same once"


def is_after_a_step(timeline: Timeline, event: Event) -> bool:
    return any(step.precedes(event) for step in _steps(timeline))


def _steps(timeline: Timeline) -> list[Event]:
    return [*timeline.of(Backward), *timeline.of(OptimizerStep)]


def _of_appending(timeline: Timeline, write: Written, fills: Sequence[Filled]) -> Hazard:
    has_rows = any(fill.content != "settings" or fill.data or _recurs(timeline, fill) for fill in fills)
    return "table" if has_rows and write.target.name.endswith(TABLE_FORMATS) else "log"


def _is_a_ranks_own(timeline: Timeline, batch: Unknown) -> bool:
    """Ranks that each go through a whole data set in order, as many do to evaluate, come to the same results."""
    read = next((read for read in timeline.of(LoaderRead) if read.batch is batch), None)
    if read is None or read.split_indexed or read.split_streams:
        return True
    built = read.built
    is_in_order = built.sampler == NONE and built.shuffle in (NONE, FALSE)
    return not is_in_order or "yes" in (varies_by_rank(built.dataset), varies_by_rank(built.sample))


def _recurs(timeline: Timeline, event: Event) -> bool:
    """In each step or epoch. Other loops write one file after another, each of them once."""
    loops = event.context.enclosing("loop")
    return any(loop.over_batches or any(step.within(loop) for step in _steps(timeline)) for loop in loops)


def _is_read_meanwhile(timeline: Timeline, write: Written) -> bool:
    """With nothing between the write and the read that makes the ranks wait for each other."""
    reads = [read for read in timeline.of(FileRead) if _when_read(read, write.target.path) & write.guard & OTHER_RANK]
    waits = [sync.event for sync in syncs(timeline)] if reads else []
    return any(all(wait.precedes(read) == wait.precedes(write) for wait in waits) for read in reads)


def _when_read(read: FileRead, path: Value) -> Condition:
    return read.guard & when_equal(read.path, path)
