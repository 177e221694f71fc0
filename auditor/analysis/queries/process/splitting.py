"""Training loaders that give every rank, or every worker, the same samples."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from auditor.analysis.domain.conditions import ALWAYS, RANK_ZERO, Condition, any_of
from auditor.analysis.domain.devices import depends_on_rank
from auditor.analysis.domain.graphs import ancestors
from auditor.analysis.domain.values import (
    TRUE,
    Container,
    Instance,
    Rank,
    Text,
    Unknown,
    Value,
    instances_in,
    is_a,
    options,
)
from auditor.analysis.queries.process.rank_uses import Seeding, looks_at_rank, rank_uses
from auditor.analysis.queries.process.training_loaders import loop_over, training_reads
from auditor.analysis.timeline.events.data import DataParallel, LoaderRead
from auditor.analysis.timeline.events.models import Backward, Wrapped
from auditor.analysis.timeline.events.ranks import CollectiveCalled
from auditor.analysis.timeline.executed import Executed, method_named, nodes_of
from auditor.analysis.timeline.samplers import Nest, nests
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.model.finding import Location
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

_DRAWS = re.compile(r"rand|^(choices?|sample|normal|uniform|multinomial|shuffle|permutation|integers)$")
_READS = re.compile(r"open|load|read|memmap|glob|listdir|^File$", re.IGNORECASE)
_STREAM = re.compile(r"data_?set|stream|source|loader|iter|queue|reader|pipe|^_?(ds|data)$", re.IGNORECASE)
_WRAPPERS = {"ddp": "DDP", "fsdp": "FSDP", "fully_shard": "FSDP", "prepared": "the prepared model"}

Kind = Literal["indexed", "stream"]


class Unsplit(Struct, frozen=True):
    read: LoaderRead
    kind: Kind
    when: Condition
    # None if the wrapper is the only evidence of several ranks.
    scenario: Scenario | None
    # None if the framework that reads the loader does the wrapping.
    wrapped: DataParallel | None
    seeding: Seeding
    shuffled: bool

    @property
    def is_left_out_of_prepare(self) -> bool:
        return self.wrapped is not None and self.wrapped.what == _WRAPPERS["prepared"]


class RepeatedByWorkers(Struct, frozen=True):
    read: LoaderRead
    dataset: Instance
    when: Condition


def unsplit_loaders(timeline: Timeline) -> Iterator[Unsplit]:
    wrappers = _wrappers(timeline)
    if not wrappers and not any(read.reader for read in timeline.of(LoaderRead)):
        return
    reads = list(training_reads(timeline))
    # A job that has a sampler for some settings has thought of it, and the scan may misread which settings those are.
    split_at = {read.at for read in reads if _may_be_split_by_sampler(read)}
    for read in reads:
        if read.at in split_at or _only_fills_a_cache(timeline, read):
            continue
        if unsplit := _unsplit(timeline, read, wrappers):
            yield unsplit


def _only_fills_a_cache(timeline: Timeline, read: LoaderRead) -> bool:
    """Its loop ends before training starts, and training then reads a loader that is split."""
    loop = loop_over(read)
    if loop is None:
        return False
    span = Location(read.at.path, *loop.span)
    later = (one for one in training_reads(timeline) if read.precedes(one) and not span.contains(one.at))
    again = next((one for one in later if one.split_indexed or _may_be_split_by_sampler(one)), None)
    return again is not None and not any(read.precedes(step) and step.precedes(again) for step in timeline.of(Backward))


def _wrappers(timeline: Timeline) -> list[DataParallel]:
    wrapped = [each for each in timeline.of(Wrapped) if each.kind in _WRAPPERS]
    return [
        *timeline.of(DataParallel),
        *(DataParallel(each.moment, _WRAPPERS[each.kind], False) for each in wrapped),
        *(
            DataParallel(each.moment, each.what, False)
            for each in timeline.of(CollectiveCalled)
            if _sums_gradients(each)
        ),
    ]


def _sums_gradients(event: CollectiveCalled) -> bool:
    call = event.moment.site.node
    is_whole_group = isinstance(call, ir.Call) and all(each.keyword != "group" for each in call.arguments)
    reads = (node.name for node in walk([call]) if isinstance(node, ir.Attribute))
    return event.operation == "all_reduce" and is_whole_group and "grad" in reads


def _unsplit(timeline: Timeline, read: LoaderRead, wrappers: list[DataParallel]) -> Unsplit | None:
    built = read.built
    wrappers = [each for each in wrappers if each.guard & read.guard]
    wrapped = next((each for each in wrappers if timeline.share_a_process(read, each)), None)
    kind = _kind(read)
    if kind is None or not (wrapped or read.reader):
        return None
    when = read.guard & ~(read.split_streams if kind == "stream" else read.split_indexed)
    when &= ALWAYS if read.reader else any_of(each.guard for each in wrappers)
    scenario = timeline.on_several_ranks(read, when & ~RANK_ZERO)
    if not (scenario and not scenario.hypothetical) and not (wrapped and wrapped.implies_ranks and when & ~RANK_ZERO):
        return None
    uses = rank_uses(built.code, read.rank_names)
    datasets = list(_datasets_in(built.dataset))
    if uses.picks_data or _holds_rank(built.dataset, set()) or _is_made_of_batches(datasets):
        return None
    if any(looks_at_rank(nodes_of(each.cls), read.rank_names) for each in datasets):
        return None
    if uses.seeding != "equal" and _is_drawn_at_random(built.dataset, datasets, built.code):
        return None
    if uses.seeding == "by rank" and kind == "stream" and "shuffle" in built.code.names:
        return None
    return Unsplit(read, kind, when, scenario, wrapped, uses.seeding, _is_shuffled(read))


def streams_repeated_by_workers(timeline: Timeline) -> Iterator[RepeatedByWorkers]:
    """Each worker runs an iterable data set's `__iter__` in full, unless that asks which worker it is."""
    for read in training_reads(timeline):
        built = read.built
        if built.workers.guessed or (built.workers.usual or 0) < 2 or "get_worker_info" in built.code.names:
            continue
        for when, dataset in options(built.dataset):
            guard = when & read.guard & built.workers.several
            if (
                guard
                and isinstance(dataset, Instance)
                and _is_own_stream(dataset)
                and not _draws(nodes_of(dataset.cls))
            ):
                yield RepeatedByWorkers(read, dataset, guard)


def _may_be_split_by_sampler(read: LoaderRead) -> bool:
    given = [(when, one) for when, one in options(read.built.sampler) if when & read.built.guard]
    if any(isinstance(one, Unknown) for _, one in given):
        return True
    return any(_may_split(nest, read) for _, one in given if isinstance(one, Instance) for _, nest in nests(one))


def _may_split(nest: Nest, read: LoaderRead) -> bool:
    return not nest or any(
        is_a(each, "DistributedSampler")
        or (each.cls.open and not is_a(each, "Sampler"))
        or _holds_rank(each, set())
        or looks_at_rank(nodes_of(each.cls), read.rank_names)
        for each in nest
    )


def _is_shuffled(read: LoaderRead) -> bool:
    ordered = [is_a(nest[-1], "SequentialSampler") for _, nest in nests(read.built.sampler) if nest]
    return not all(ordered) or any(one == TRUE for _, one in options(read.built.shuffle))


def _kind(read: LoaderRead) -> Kind | None:
    """None for a data set that may be a stream which splits itself, as those of several libraries do."""
    if _is_shuffled(read) or any(instances_in(read.built.sampler)):
        return "indexed"
    kinds = {_kind_of(one) for when, one in options(read.built.dataset) if when & read.guard}
    return kinds.pop() if len(kinds) == 1 else None


def _kind_of(dataset: Value) -> Kind | None:
    if not isinstance(dataset, Instance):
        return "indexed" if isinstance(dataset, Container) else None
    if is_a(dataset, "HubData"):
        return "stream" if dataset.slots.values.get("_streams") == TRUE else "indexed"
    if is_a(dataset, "IterableDataset"):
        return "stream" if _is_own_stream(dataset, hub_data=True) else None
    return "indexed" if is_a(dataset, "Dataset") or method_named(dataset.cls, "__getitem__") else None


def _is_own_stream(dataset: Instance, *, hub_data: bool = False) -> bool:
    """Whether it is an iterable data set that hands on no other stream, which might do the splitting."""
    if not is_a(dataset, "IterableDataset") or dataset.cls.open or not method_named(dataset.cls, "__iter__"):
        return False
    for name, value in dataset.slots.values.items():
        for _, held in options(value):
            if isinstance(held, Unknown) and not (held.input or held.role) and _STREAM.search(str(name)):
                return False
            if isinstance(held, Instance) and not _is_own_stream_or_no_stream(held, dataset, hub_data):
                return False
    called = [last_name(node.callee) for node in nodes_of(dataset.cls) if isinstance(node, ir.Call)]
    return not any(_STREAM.search(name) and name not in _PLAIN_CALLS + ("load_dataset",) * hub_data for name in called)


_PLAIN_CALLS = ("iter", "iterdir", "iterrows", "itertuples", "iter_batches", "reader", "DictReader")


def _is_own_stream_or_no_stream(held: Instance, holder: Instance, hub_data: bool) -> bool:
    if is_a(held, "HubData"):
        return hub_data or held.slots.values.get("_streams") != TRUE
    if is_a(held, "IterableDataset"):
        return held.slots.age < holder.slots.age and _is_own_stream(held, hub_data=hub_data)
    return True


def _datasets_in(value: Value, depth: int = 4) -> Iterator[Instance]:
    for _, one in options(value) if depth else ():
        if isinstance(one, Instance) and (depth == 4 or is_a(one, "Dataset")):
            yield one
            yield from (inner for held in one.slots.values.values() for inner in _datasets_in(held, depth - 1))
        elif isinstance(one, Container):
            yield from (inner for item in one.contents() for inner in _datasets_in(item, depth - 1))


def _holds_rank(value: Value, seen: set[int], depth: int = 4) -> bool:
    """A settings object that has the rank among its fields does not count, and neither does a device."""
    for _, one in options(value) if depth else ():
        if id(one) in seen:
            continue
        seen.add(id(one))
        if isinstance(one, Rank | Text | Unknown) and depends_on_rank(one, depth=3):
            return True
        inner: list[Value] = list(one.contents()) if isinstance(one, Container) else []
        if isinstance(one, Instance) and (depth == 4 or is_a(one, "Dataset", "Sampler")):
            inner = [held for name, held in one.slots.values.items() if "device" not in str(name)]
        if any(_holds_rank(each, seen, depth - 1) for each in inner):
            return True
    return False


def _is_made_of_batches(datasets: list[Instance]) -> bool:
    """Each rank has made its own, as with the rollouts of reinforcement learning."""
    held = [one for dataset in datasets for one in dataset.slots.values.values()]
    return any(node.role in ("batch", "output") for node in ancestors(held))


def _is_drawn_at_random(value: Value, datasets: list[Instance], code: Executed) -> bool:
    """Synthetic data, or random windows of a corpus. Ranks that are not seeded alike get different ones."""
    for dataset in datasets:
        nodes = nodes_of(dataset.cls)
        if dataset.cls.name == "FakeData" or (_draws(nodes) and not _uses_index(dataset, nodes)):
            return True
    held = [value, *(one for dataset in datasets for one in dataset.slots.values.values())]
    items = [item for each in held for _, one in options(each) if isinstance(one, Container) for item in one.contents()]
    calls = [call for node in ancestors([*held, *items]) if (call := code.call_at(node.made_at))]
    return _draws(list(calls)) and not any(_READS.search(last_name(call.callee)) for call in calls)


def _uses_index(dataset: Instance, nodes: list[ir.Node]) -> bool:
    """Whether it reads samples from files by their index. What it draws is then mere augmentation."""
    method = method_named(dataset.cls, "__getitem__")
    if not method or len(method.definition.parameters) < 2:
        return False
    index = method.definition.parameters[1].name
    reads = any(isinstance(node, ir.Call) and _READS.search(last_name(node.callee)) for node in nodes)
    return reads and any(isinstance(node, ir.Name) and node.name == index for node in nodes)


def _draws(nodes: list[ir.Node]) -> bool:
    return any(isinstance(node, ir.Call) and _DRAWS.search(last_name(node.callee)) for node in nodes)
