"""The events of loaders and of the processes that a job starts, and which passes over a loader train a model."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, field

from auditor.analysis.conditions import Condition
from auditor.analysis.events import Backward, Context, Event, LoaderPassed, OptimizerStep
from auditor.analysis.executed import Executed
from auditor.analysis.graphs import ancestors
from auditor.analysis.timeline import Timeline
from auditor.analysis.values import Instance, Unknown, Value, options
from auditor.sources.python import ir
from auditor.sources.python.walking import called_names, walk

# The name of a `process` context that is a loader's worker or a pool's, and so no rank.
WORKER = "worker"

# `default` is the platform's. `inherited` is `spawn`, because the process was itself spawned.
# `after-cuda` is `spawn` once the process has initialised CUDA, and `fork` before.
StartMethod = Literal["fork", "spawn", "inherited", "default", "after-cuda", "unknown"]

_STEP_NAMES = frozenset({"train_step", "training_step", "train_on_batch", "train_batch", "optimize_parameters"})


class Workers(Struct, frozen=True):
    """A loader's `num_workers`."""

    some: Condition
    several: Condition
    # The constant, or an input's default. None if it is computed, or comes from where the scan cannot see.
    usual: int | None
    # It may come with a `**`, or not at all.
    guessed: bool


class LoaderBuilt(Event):
    dataset: Value
    shuffle: Value
    # The batch sampler, if there is one. Otherwise the sampler, or None.
    sampler: Value
    workers: Workers
    method: StartMethod
    # What a worker does to make one batch. These events are not in the timeline: the rank does not run them.
    work: list[Event]
    sample: Value
    code: Executed
    handed_over: bool = False


class LoaderRead(Event):
    """A pass over a loader begins."""

    built: LoaderBuilt
    batch: Unknown
    # The framework whose loop reads it, or None for the project's own.
    reader: str | None
    with_gradients: bool
    # When a framework gives each rank its share of an indexed data set, and of an iterable one.
    split_indexed: Condition
    split_streams: Condition
    # The variables of the running functions that hold a rank.
    rank_names: frozenset[str]
    passes: list[LoaderPassed] = field(default_factory=list)


class DatasetAlone(Event):
    """Library code defines this data set, and no loader for it is in sight."""

    dataset: Instance


class MovedToSetting(Event):
    """A `.to` whose device is a setting or a parameter that the scan has no value for."""

    label: str


class DataParallel(Event):
    """From here on the ranks average their gradients, so each should see other samples."""

    what: str
    # It is evidence of several ranks by itself.
    implies_ranks: bool


class ProcessesStarted(Event):
    what: str
    method: StartMethod
    code: Executed
    # Where the number of processes is asked for, if that is another place.
    asked_by: Event | None = None


def training_reads(timeline: Timeline) -> Iterator[LoaderRead]:
    """The passes whose batches lead to a backward pass."""
    reads = timeline.of(LoaderRead)
    fed = {step: ancestors([step.root]) for step in timeline.of(Backward)} if reads else {}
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
    loops = [each for each in step.context.outwards() if each.kind == "loop"]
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


def instances_in(value: Value) -> Iterator[Instance]:
    return (option for _, option in options(value) if isinstance(option, Instance))


def is_a(instance: Instance, *names: str) -> bool:
    """Whether it derives from a framework's class of one of these names."""
    return any(cls.name in names and not cls.in_project for cls in instance.cls.lineage)
