"""What a data set does with the index of a sample."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from auditor.analysis.domain.rank_variation import lineage
from auditor.analysis.domain.values import Unknown, Value
from auditor.analysis.interpreter.python.machine import Machine


class Lookups(Struct):
    """Those of the batch that a worker is making."""

    # Each index, and whether it was given to the project's own code.
    indices: dict[Unknown, bool] = {}
    keys: list[Value] = []
    # What was indexed by one of them, or counted for the data set's length.
    by_sample: list[Value] = []

    def ignore_an_index(self, others: Iterable[Value]) -> bool:
        """Whether one went into no key, and into none of these values."""
        used = lineage([*self.keys, *others])
        return any(is_own and index not in used for index, is_own in self.indices.items())


@contextmanager
def recording(m: Machine) -> Iterator[Lookups]:
    with m.aside(Lookups):
        lookups = m.state(Lookups)
        lookups.indices, lookups.keys, lookups.by_sample = {}, [], []
        yield lookups


def note_item(m: Machine, whole: Value, key: Value) -> None:
    lookups = m.state(Lookups)
    if lookups.indices:
        lookups.keys.append(key)
        if key in lookups.indices:
            lookups.by_sample.append(whole)
