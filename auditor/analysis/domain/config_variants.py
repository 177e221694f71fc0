"""Which variant of each of a job's configs a launch command chooses."""

from collections.abc import Iterable

from msgspec import Struct

from auditor.analysis.domain.conditions import ALWAYS, Condition, any_of
from auditor.model.launch import Launch


class InForce(Struct):
    _by_launch: dict[int, Condition] = {}

    def choose(self, launch: Launch, own: Condition | None, variants: Iterable[Condition]) -> None:
        """`own` is the one of `variants` that the command picks. Without one it gets the usual config."""
        others = any_of(when for when in variants if when is not own)
        self._by_launch[id(launch)] = self.under(launch) & (own or ALWAYS) & ~others

    def under(self, launch: Launch | None) -> Condition:
        return self._by_launch.get(id(launch), ALWAYS)
