"""Which passes over a loader train a model."""

from collections.abc import Iterator

from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.data import LoaderRead
from auditor.analysis.timeline.events.models import OptimizerStep
from auditor.analysis.timeline.timeline import Timeline, asked_once
from auditor.sources.python import ir
from auditor.sources.python.walking import called_names, walk

_STEP_NAMES = frozenset({"train_step", "training_step", "train_on_batch", "train_batch", "optimize_parameters"})


@asked_once
def training_reads(timeline: Timeline) -> Iterator[LoaderRead]:
    """The passes whose batches lead to a backward pass."""
    reads = timeline.of(LoaderRead)
    fed = timeline.behind_backward if reads else {}
    # The scan may lose a batch on its way to the loss. Then the loop around the backward pass tells.
    orphans = [step for step, sources in fed.items() if not any(read.batch in sources for read in reads)]
    # A library may make the backward pass.
    steps: list[Event] = [*orphans] if fed else [*timeline.of(OptimizerStep)]
    by_position = {_read_before(step, reads) for step in steps}
    for read in reads:
        feeds = any(read.batch in sources and step.guard & read.guard for step, sources in fed.items())
        if read.with_gradients and (read.reader or feeds or read in by_position or (not fed and _calls_a_step(read))):
            yield read


def loop_over(read: LoaderRead) -> ir.For | None:
    """The `for` statement whose header begins the pass."""
    loops = (node for block in read.built.code.blocks for node in block.nodes if isinstance(node, ir.For))
    here = read.moment.site.node
    return next((one for one in loops if one is here or any(node is here for node in walk([one.iterable]))), None)


def _calls_a_step(read: LoaderRead) -> bool:
    """Whether its loop calls what can only be a training step, on an object that the scan cannot see into."""
    loop = loop_over(read)
    return loop is not None and not called_names(loop.body).isdisjoint(_STEP_NAMES)


def _read_before(step: Event, reads: list[LoaderRead]) -> LoaderRead | None:
    loops = step.context.enclosing("loop")
    loop = next((each for each in loops if each.over_batches), loops[0] if loops else None)
    earlier = [read for read in reads if loop and read.moment.order < loop.order and read.guard & step.guard]
    if not loop or not earlier:
        return None
    read = earlier[-1]
    # A loop that counts its steps takes its batches from an iterator.
    is_iterator = read.built.code.called_at(read.at) == ".iter"
    return read if _is_under(read, loop) and (loop.over_batches or is_iterator) else None


def _is_under(read: LoaderRead, loop: Context) -> bool:
    """Whether the function that has the loop began the pass, and nothing else happened in between."""
    return read.within(loop.nearest("call", "main", "script") or loop) and loop.order - read.moment.order <= 4
