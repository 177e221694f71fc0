"""The effects with which stubs describe loaders and samplers."""

from typing import NamedTuple

from msgspec import Struct

from auditor.analysis.domain.choices import or_else
from auditor.analysis.domain.conditions import NEVER, any_of
from auditor.analysis.domain.methods import is_the_projects
from auditor.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Const,
    Container,
    Device,
    External,
    Function,
    Instance,
    Marker,
    Unknown,
    Value,
    instances_in,
    options,
    string_of,
)
from auditor.analysis.interpreter.libraries import native, processes, sampling
from auditor.analysis.interpreter.python import attributes, calls, containers
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import passes, truth
from auditor.analysis.interpreter.tracking.loaders import unknown_batches
from auditor.analysis.interpreter.tracking.samples import Lookups, recording
from auditor.analysis.interpreter.tracking.state import ThreadState
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.data import (
    WORKER,
    DataParallel,
    DatasetAlone,
    EpochSet,
    LoaderBuilt,
    LoaderPassed,
    LoaderRead,
    MainTested,
    ProcessesStarted,
    Workers,
)
from auditor.analysis.timeline.events.language import CallMade
from auditor.analysis.timeline.samplers import nests

_BUILT = "<built>"


class _Work(NamedTuple):
    events: list[Event]
    calls: list[CallMade]
    sample: Value
    by_sample: list[Value]
    ignores_index: bool


class _Job(Struct):
    worked_on: dict[Instance, list[Value]] = {}


@native("fx.loader_built")
def _loader_built(m: Machine, arguments: Arguments) -> Value:
    """(loader, shuffle, sampler, multiprocessing_context). One worker's part is run here, whoever reads the loader."""
    loader, shuffle, sampler, context = arguments.positional
    assert isinstance(loader, Instance)
    work = _work(m, loader)
    drawn = sampling.try_out(m, sampler)
    workers = count_workers(m, m.read(loader.slots, "num_workers"))
    dataset, method = m.read(loader.slots, "dataset"), processes.start_method(m, context)
    event = LoaderBuilt(m.now(), dataset, shuffle, sampler, workers, method, *work, *drawn)
    loader.slots.values[_BUILT] = Marker(m.emit(event))
    return NONE


def _work(m: Machine, loader: Instance) -> _Work:
    first_event, first_call = len(m.events), len(m.calls)
    sample: Value = NONE
    with recording(m) as lookups:
        if not processes.is_in_worker(m) and (work := attributes.defined(m, loader, "_work")):
            sample = processes.elsewhere(m, "process", Arguments([work]), WORKER)
    done, m.events[first_event:] = m.events[first_event:], []
    m.state(_Job).worked_on[loader] = _settings_of_dataset(loader)
    made = m.calls[first_call:]
    given = (value for call in made for value in call.arguments.values())
    return _Work(done, made, sample, lookups.by_sample, lookups.ignore_an_index([sample, *given]))


def _settings_of_dataset(loader: Instance) -> list[Value]:
    """A script may give a data set its device or transform after the loader is built."""
    datasets = instances_in(loader.slots.values.get("dataset", NONE))
    held = [value for dataset in datasets for value in dataset.slots.values.values()]
    return [one for value in held for _, one in options(value) if isinstance(one, (Const, Device, Instance, Function))]


def count_workers(m: Machine, count: Value) -> Workers:
    known = [(when, one) for when, one in options(count) if when & m.path]
    usual = [one.input.default if isinstance(one, Unknown) and one.input else one for _, one in known]
    numbers = [one.value or 0 for one in usual if isinstance(one, Const) and isinstance(one.value, int | None)]
    return Workers(
        some=any_of(when & passes(m, one, (">", 0)) for when, one in known),
        several=any_of(when & passes(m, one, (">", 1)) for when, one in known),
        usual=max(numbers) if numbers and (len(numbers) == len(usual) or max(numbers)) else None,
        guessed=any(isinstance(one, Unknown) and _was_not_given(one) for one in usual),
    )


def _was_not_given(value: Unknown) -> bool:
    """What a stub's parameter is bound to when the call has a `**` that the scan cannot read."""
    return value.name in ("num_workers", "num_proc") and not (
        value.input or value.owner or value.sources or value.made_at
    )


@native("fx.sample_of")
def _sample_of(m: Machine, arguments: Arguments) -> Value:
    """(dataset): one sample, as a loader fetches it."""

    def fetch(dataset: Value) -> Value:
        if not isinstance(dataset, Instance):
            return containers.get_item(m, dataset, Unknown())
        streams = attributes.in_class(m, dataset.cls.lineage, "_streams") == TRUE
        if not streams and (item := attributes.defined(m, dataset, "__getitem__")):
            _note_counted(m, dataset)
            index = Unknown()
            m.state(Lookups).indices[index] = is_the_projects(item)
            return calls.call(m, item, Arguments([index]))
        return containers.element(m, containers.as_sequence(m, dataset))

    return m.each(arguments.get(0), fetch)


def _note_counted(m: Machine, dataset: Instance) -> None:
    first = len(m.calls)
    if length := attributes.defined(m, dataset, "__len__"):
        calls.call(m, length, Arguments())
    for call in m.calls[first:]:
        if call.callee == External("builtins.len"):
            m.state(Lookups).by_sample += (counted for _, counted in options(call.arguments.get(0)))


@native("fx.pass_over")
def _pass_over(m: Machine, arguments: Arguments) -> Value:
    """(loader), from its `__iter__`. Gives the batches. A framework's own loop reseeds its samplers."""
    loader, batches = arguments.get(0), unknown_batches()
    batch = batches.items[0][1]
    assert isinstance(loader, Instance) and isinstance(batch, Unknown)
    in_project = m.frame.caller is not None and bool(m.frame.caller.scope.module.shown)
    if not in_project or not (read := _read(m, loader, batch, None)):
        return batches
    batched = m.read(loader.slots, "_batched") == TRUE
    for when, nest in nests(m.read(loader.slots, "batch_sampler" if batched else "sampler")):
        sampler = nest[-1] if nest and nest[-1] in read.built.orders else None
        shuffles = truth(m, or_else(m.read(sampler.slots, "shuffle"), TRUE)) if sampler else NEVER
        for guard, by in ((when & shuffles, sampler), (when & ~shuffles, None)):
            if guard & m.path:
                read.passes.append(m.emit(LoaderPassed(m.now(guard), by, batched or len(nest) > 1)))
    return batches


@native("fx.framework_reads")
def _framework_reads(m: Machine, arguments: Arguments) -> Value:
    """(loaders, framework, indexed=True, streams=True): the last two say which kinds of data set it splits by rank."""
    pending = [(m.path, arguments.get(0))]
    for outer, value in pending:
        for when, one in options(value):
            if isinstance(one, Container) and len(pending) < containers.MOST_ITEMS:
                pending += [(outer & when, item) for item in one.contents()]
            elif isinstance(one, Instance):
                with m.assuming(outer & when):
                    if read := _read(m, one, Unknown(role="batch"), string_of(arguments.get(1))):
                        read.split_indexed |= truth(m, or_else(arguments.get(2, "indexed"), TRUE))
                        read.split_streams |= truth(m, or_else(arguments.get(3, "streams"), TRUE))
    return NONE


def _read(m: Machine, loader: Instance, batch: Unknown, reader: str | None) -> LoaderRead | None:
    marker = loader.slots.values.get(_BUILT)
    if not isinstance(marker, Marker) or not isinstance(built := marker.event, LoaderBuilt):
        return None
    if m.state(_Job).worked_on.pop(loader, None) not in (None, _settings_of_dataset(loader)):
        built.work += _work(m, loader).events
        del m.state(_Job).worked_on[loader]
    if built.workers.usual != 0 and not built.workers.guessed:
        what = "a `DataLoader` with workers"
        m.emit(ProcessesStarted(m.now(built.workers.some), what, built.method, m.main.path, m.project.root, built))
    indexed, streams = (truth(m, or_else(m.read(loader.slots, name), FALSE)) for name in ("_split", "_split_streams"))
    with_gradients = bool(m.state(ThreadState).grad & m.path)
    return m.emit(LoaderRead(m.now(), built, batch, reader, with_gradients, indexed, streams))


@native("fx.handed_over")
def _handed_over(m: Machine, arguments: Arguments) -> Value:
    for loader in instances_in(arguments.get(0)):
        if isinstance(marker := loader.slots.values.get(_BUILT), Marker) and isinstance(marker.event, LoaderBuilt):
            marker.event.handed_over = True
    return NONE


@native("fx.set_epoch")
def _set_epoch(m: Machine, arguments: Arguments) -> Value:
    """(sampler)"""
    for when, sampler in options(arguments.get(0)):
        if isinstance(sampler, Instance):
            m.emit(EpochSet(m.now(when), sampler))
    return NONE


@native("fx.dataset_alone")
def _dataset_alone(m: Machine, arguments: Arguments) -> Value:
    for dataset in instances_in(arguments.get(0)):
        m.emit(DatasetAlone(m.now(), dataset))
    return NONE


@native("fx.data_parallel")
def _data_parallel(m: Machine, arguments: Arguments) -> Value:
    """(what, implies_ranks=False)"""
    m.emit(DataParallel(m.now(), string_of(arguments.get(0)) or "", arguments.get(None, "implies_ranks") == TRUE))
    return NONE


@native("fx.asks_which_process")
def _asks_which_process(m: Machine, arguments: Arguments) -> Value:
    m.emit(MainTested(m.now()))
    return Unknown()


@native("tqdm.contrib.concurrent.process_map")
def _process_map(m: Machine, arguments: Arguments) -> Value:
    _start_processes(m, Arguments([Const("`process_map`")]))
    return Unknown()


@native("fx.start_processes")
def _start_processes(m: Machine, arguments: Arguments) -> Value:
    """(what, method=the one in force, count=2, more_than=0). The method is a name or a multiprocessing context."""
    workers = count_workers(m, or_else(arguments.get(None, "count"), Const(2)))
    when, least = (workers.several, 2) if arguments.get(None, "more_than") == Const(1) else (workers.some, 1)
    if not workers.guessed and (workers.usual is None or workers.usual >= least):
        method = processes.start_method(m, or_else(arguments.get(1, "method"), NONE))
        m.emit(ProcessesStarted(m.now(when), string_of(arguments.get(0)) or "", method, m.main.path, m.project.root))
    return NONE
