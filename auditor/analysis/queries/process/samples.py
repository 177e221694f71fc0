"""What a loader's samples and their order are made from, and whether the rank has a part in that."""

from collections.abc import Iterable
from functools import cached_property
from typing import Literal

from auditor.analysis.domain.choices import when_equal
from auditor.analysis.domain.graphs import ancestors
from auditor.analysis.domain.methods import is_the_projects, method_named, receiver_of
from auditor.analysis.domain.rank_variation import (
    From,
    comes_from,
    contents_of,
    is_made_from_the_rank,
    lineage,
    origin_of,
    varies_by_rank,
)
from auditor.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    Class,
    Const,
    Container,
    Count,
    Device,
    External,
    Function,
    Instance,
    Rank,
    Unknown,
    Value,
    instances_in,
    is_a,
    options,
)
from auditor.analysis.queries.process.training_loaders import called_name
from auditor.analysis.timeline.events.data import LoaderRead
from auditor.analysis.timeline.events.language import CallMade
from auditor.analysis.timeline.events.models import Backward
from auditor.analysis.timeline.events.ranks import PickedByRank, TurnTested
from auditor.analysis.timeline.samplers import nests
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks.ranks import rank_scope
from auditor.frameworks.results import SCATTERING, SCATTERING_METHODS, result_of
from auditor.sources.python.walking import last_name, walk

Kind = Literal["indexed", "stream"]

_FAKE_DATA = External("torchvision.datasets.FakeData")


class Samples:
    def __init__(self, timeline: Timeline, read: LoaderRead) -> None:
        self._timeline, self._read, self._built = timeline, read, read.built

    @cached_property
    def kind(self) -> Kind | None:
        """None for a data set that may be a stream which splits itself, as those of several libraries do."""
        if when_equal(self._built.shuffle, TRUE) or any(instances_in(self._built.sampler)):
            return "indexed"
        kinds = {self._kind_of(one) for when, one in options(self._built.dataset) if when & self._read.guard}
        return kinds.pop() if len(kinds) == 1 else None

    @property
    def are_in_order(self) -> bool:
        ordered = (is_a(nest[-1], "SequentialSampler") for _, nest in nests(self._built.sampler) if nest)
        return all(ordered) and all(one in (NONE, FALSE) for _, one in options(self._built.shuffle))

    @property
    def are_shuffled_as_a_stream(self) -> bool:
        """By the data set's own code, or by Datasets' `shuffle`."""
        calls = (call for call in self._timeline.calls if self._include(call.result))
        return self.take_random_numbers or any(called_name(call) == "shuffle" for call in calls)

    @property
    def are_split_by_sampler(self) -> bool:
        """Or may be, by one that the scan cannot see into."""
        given = [one for when, one in options(self._built.sampler) if when & self._built.guard]
        ways = [nest for one in given if isinstance(one, Instance) for _, nest in nests(one)]
        samplers = [one for nest in ways for one in nest]
        if any(isinstance(one, Unknown) for one in given) or not all(ways):
            return True
        if any(is_a(one, "DistributedSampler") or (one.cls.open and not is_a(one, "Sampler")) for one in samplers):
            return True
        picks = any(isinstance(event, PickedByRank | TurnTested) for event in self._built.sampling)
        return picks or any(map(_is_a_rank, _material([*samplers, self._built.order])))

    @property
    def are_split_by_hand(self) -> bool:
        return (
            any(map(_is_a_rank, self._material))
            or any(isinstance(event, PickedByRank | TurnTested) for event in self._built.work)
            or any(map(self._is_of_these, self._timeline.of(PickedByRank)))
            or any(map(self._filters_these, self._timeline.of(TurnTested)))
            or any(isinstance(call.result, Container) and _is_given_the_rank(call) for call in self._built.calls)
            or any(_scatters(call) or self._is_changed_by(call) for call in self._timeline.calls)
        )

    @property
    def have_a_lost_part(self) -> bool:
        """Something that was not traced may be the rank, or the data set or the sampler knows of other ranks."""
        if any(turn.precedes(self._built) for turn in self._timeline.of(TurnTested)):
            return True
        if any(isinstance(one, Count) or comes_from(one, From.NAME) for one in self._material):
            return True
        samplers = [one for _, nest in nests(self._built.sampler) for one in nest if one.cls.in_project]
        settings = [held for one in samplers for held in one.slots.values.values()]
        picking = [self._built.order, *settings, *[self._built.sample] * (self.kind == "stream")]
        return any(comes_from(one, From.LOST | From.UNSEEN) for one in picking)

    @property
    def are_made_of_batches(self) -> bool:
        """Each rank has made its own, as with the rollouts of reinforcement learning."""
        return any(node.role in ("batch", "output") for node in self._stored)

    @property
    def are_drawn_at_random(self) -> bool:
        is_synthetic = any(node.made and From.RANDOM in node.made.adds.kinds for node in self._stored)
        is_fake = any(call.callee == _FAKE_DATA and call.result in self._material for call in self._timeline.calls)
        return is_synthetic or is_fake or self.are_drawn_as_they_are_read

    @property
    def are_drawn_as_they_are_read(self) -> bool:
        """As random windows of a corpus are. Draws for a sample that was looked up only alter it."""
        return self.take_random_numbers and (self.kind == "stream" or self._built.ignores_index)

    @property
    def take_random_numbers(self) -> bool:
        return any(comes_from(call.result, From.RANDOM) for call in self._built.calls)

    @property
    def pass_on_a_hub_stream(self) -> bool:
        """Such a stream shares its files out among the workers."""
        held = (one for one in self._material if isinstance(one, Instance) and is_a(one, "HubData"))
        return any(one.slots.values.get("_streams") == TRUE for one in held)

    def is_own_stream(self, dataset: Instance) -> bool:
        """Whether it is an iterable data set that hands on no stream of a library's, which might do the splitting."""
        if not is_a(dataset, "IterableDataset") or dataset.cls.open or not method_named(dataset.cls, "__iter__"):
            return False
        origin = origin_of(self._built.sample)
        return From.UNSEEN not in origin.kinds and not origin.data

    def _kind_of(self, dataset: Value) -> Kind | None:
        if not isinstance(dataset, Instance):
            return "indexed" if isinstance(dataset, Container) else None
        if is_a(dataset, "HubData"):
            return "stream" if dataset.slots.values.get("_streams") == TRUE else "indexed"
        if is_a(dataset, "IterableDataset"):
            return "stream" if self.is_own_stream(dataset) else None
        return "indexed" if is_a(dataset, "Dataset") or method_named(dataset.cls, "__getitem__") else None

    @cached_property
    def _material(self) -> set[Value]:
        return _material([self._built.dataset, self._built.sample, self._built.sampler])

    @cached_property
    def _stored(self) -> dict[Unknown, None]:
        datasets = [one for one in _material([self._built.dataset]) if isinstance(one, Instance)]
        return ancestors([self._built.dataset, *(held for one in datasets for held in one.slots.values.values())])

    def _is_of_these(self, pick: PickedByRank) -> bool:
        whole, part = pick.whole, pick.part
        items = [*part.contents()] if isinstance(part, Container) else []
        is_of_a_batch = varies_by_rank(whole) != "no" and self._read.batch in lineage([whole])
        return is_of_a_batch or self._include(whole, part, *items)

    def _filters_these(self, turn: TurnTested) -> bool:
        """It decides which items a list behind them has, or which batches are trained on."""
        kept = [when for one in self._material if isinstance(one, Container) for when, _ in one.items]
        kept += [step.guard for step in self._timeline.of(Backward)]
        return any(when.implies(turn.test) or when.implies(~turn.test) for when in kept)

    def _is_changed_by(self, call: CallMade) -> bool:
        """As by `shard`, whose result is no new value to the scan."""
        objects = [one for one in (call.result, receiver_of(call.callee)) if one and _may_hold_samples(one)]
        gives_batches = isinstance(call.result, Container) and self._read.batch in call.result.contents()
        return (gives_batches or self._include(*objects)) and _is_given_the_rank(call)

    def _include(self, *values: Value) -> bool:
        return any(one in self._material for value in values for _, one in options(value) if type(one) is not Const)


def _material(roots: Iterable[Value]) -> set[Value]:
    """With what the data sets and samplers among them hold. A settings object has the rank too, and is not opened."""
    pending = [one for root in roots for _, one in options(root)]
    opened = {one for one in pending if isinstance(one, Instance)}
    found: set[Value] = set()
    while pending:
        fresh = lineage(pending).keys() - found
        found |= fresh
        holders = (
            one for one in fresh if isinstance(one, Instance) and (one in opened or is_a(one, "Dataset", "Sampler"))
        )
        held = (value for one in holders for value in one.slots.values.values())
        pending = [one for value in held for _, one in options(value) if not isinstance(one, Device)]
    return found


def _is_a_rank(value: Value) -> bool:
    return isinstance(value, Rank) or (isinstance(value, Unknown) and bool(value.is_the_rank or rank_scope(value.name)))


def _is_given_the_rank(call: CallMade) -> bool:
    """What the project's own function does with the rank is seen in that function."""
    if is_the_projects(call.callee) or (isinstance(call.callee, Class) and call.callee.in_project):
        return False
    if result_of(called_name(call), "", False) == "moved":
        return False
    return any(is_made_from_the_rank(one) for given in contents_of(call.arguments) for one in _with_closure(given))


def _with_closure(value: Value) -> list[Value]:
    """A function that a library calls, as `filter` does, brings the variables around it that it reads."""
    if not isinstance(value, Function):
        return [value]
    around = value.scope.slots.values
    return [around[name] for node in walk(value.definition.body) if (name := last_name(node)) in around]


def _may_hold_samples(value: Value) -> bool:
    if isinstance(value, Instance):
        return value.cls.open or is_a(value, "Dataset", "Sampler")
    return isinstance(value, Container) or (isinstance(value, Unknown) and not value.input)


def _scatters(call: CallMade) -> bool:
    if isinstance(call.callee, External):
        return call.callee.name in SCATTERING
    return isinstance(call.callee, Unknown) and call.callee.name in SCATTERING_METHODS
