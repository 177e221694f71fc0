"""The events of loaders, and of the processes that a job starts."""

from __future__ import annotations

from collections.abc import Hashable
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.values import Instance, Unknown, Value
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.language import CallMade

# The name of a `process` context that is a loader's worker or a pool's, and so no rank.
WORKER = "worker"
# `default` is the platform's. `inherited` is `spawn`, because the process was itself spawned.
# `after-cuda` is `spawn` once the process has initialised CUDA, and `fork` before.
StartMethod = Literal["fork", "spawn", "inherited", "default", "after-cuda", "unknown"]


class Workers(Struct, frozen=True):
    """A loader's `num_workers`."""

    some: Condition
    several: Condition
    # The constant, or an input's default. None if it is computed, or comes from where the scan cannot see.
    usual: int | None
    # It may come with a `**`, or not at all.
    guessed: bool


class EpochOrder(Struct, frozen=True):
    """A sampler whose order stays the same until something outside it changes its epoch."""

    sampler: Instance
    # The attributes that its seed is made from, as they were when the loader was built.
    seed: dict[Hashable, Value]
    # It is inside another sampler, which may begin one pass over it after another.
    wrapped: bool
    endless: bool


class LoaderBuilt(Event):
    dataset: Value
    shuffle: Value
    # The batch sampler, if there is one. Otherwise the sampler, or None.
    sampler: Value
    workers: Workers
    method: StartMethod
    # What a worker does to make one batch. These events are not in the timeline: the rank does not run them.
    work: list[Event]
    calls: list[CallMade]
    sample: Value
    # What the data set indexes by the number of a sample, or counts for its length.
    by_sample: list[Value]
    # The project's `__getitem__` was not seen to use the index that it is given.
    ignores_index: bool
    # An index that its sampler yields, and what that does for it. These events are not in the timeline either.
    order: Value
    sampling: list[Event]
    orders: dict[Instance, EpochOrder]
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
    # What each spawned child imports, and the project's folder.
    script: Path
    root: Path
    # Where the number of processes is asked for, if that is another place.
    asked_by: Event | None = None


class LoaderPassed(Event):
    """The project's own code began a pass over a `DataLoader`."""

    # Its `DistributedSampler`, if that shuffles, and whether that is inside a batch sampler.
    shuffled_by: Instance | None
    batched: bool


class Shuffled(Event):
    """A library's sampler drew an order."""

    seed: tuple[Value, ...]


class EpochSet(Event):
    # None for an object of unknown class.
    sampler: Instance | None


class MainTested(Event):
    """The script asked whether it is the first process, or a child that is importing it."""
