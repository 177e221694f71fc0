"""Which passes over a loader train a model."""

from collections.abc import Iterator

from auditor.analysis.domain.values import External
from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.data import LoaderRead
from auditor.analysis.timeline.events.language import CallMade
from auditor.analysis.timeline.events.models import OptimizerStep
from auditor.analysis.timeline.timeline import Timeline, asked_once
from auditor.frameworks.conventions import TRAINING_STEP_NAMES
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name


@asked_once
def training_reads(timeline: Timeline) -> Iterator[LoaderRead]:
    """The passes whose batches lead to a backward pass."""
    reads = timeline.of(LoaderRead)
    fed = timeline.behind_backward if reads else {}
    # The scan may lose a batch on its way to the loss. Then the loop around the backward pass tells.
    orphans = [step for step, sources in fed.items() if not any(read.batch in sources for read in reads)]
    # A library may make the backward pass.
    steps: list[Event] = [*orphans] if fed else [*timeline.of(OptimizerStep)]
    by_position = {_read_before(timeline, step, reads) for step in steps}
    for read in reads:
        feeds = any(read.batch in sources and step.guard & read.guard for step, sources in fed.items())
        trains = read.reader or feeds or read in by_position or (not fed and _calls_a_step(timeline, read))
        if read.with_gradients and trains:
            yield read


def is_in_the_pass(context: Context, read: LoaderRead) -> bool:
    return any(loop.over_batches and _is_under(read, loop) for loop in context.enclosing("loop"))


def makes_an_iterator(timeline: Timeline, read: LoaderRead) -> bool:
    return any(call.callee == External("builtins.iter") for call in timeline.calls_at(read.moment.site.node))


def called_name(call: CallMade) -> str:
    return last_name(call.site.node.callee) if isinstance(call.site.node, ir.Call) else ""


def _calls_a_step(timeline: Timeline, read: LoaderRead) -> bool:
    """Whether its loop calls what is named like a training step, on an object that the scan cannot see into."""
    return any(
        called_name(call) in TRAINING_STEP_NAMES and is_in_the_pass(call.context, read) for call in timeline.calls
    )


def _read_before(timeline: Timeline, step: Event, reads: list[LoaderRead]) -> LoaderRead | None:
    loops = step.context.enclosing("loop")
    loop = next((each for each in loops if each.over_batches), loops[0] if loops else None)
    earlier = [read for read in reads if loop and read.moment.order < loop.order and read.guard & step.guard]
    if not loop or not earlier:
        return None
    read = earlier[-1]
    # A loop that counts its steps takes its batches from an iterator.
    return read if _is_under(read, loop) and (loop.over_batches or makes_an_iterator(timeline, read)) else None


def _is_under(read: LoaderRead, loop: Context) -> bool:
    """Whether the function that has the loop began the pass, and nothing else happened in between."""
    return read.within(loop.nearest("call", "main", "script") or loop) and 0 < loop.order - read.moment.order <= 4
