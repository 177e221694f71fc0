"""What a job does in Python's own terms: calls, assignments and containers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import field

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import Arguments, Container, Value
from auditor.analysis.timeline.events.base import Context, Event
from auditor.model.job import GaveUp as GaveUp


class CallMade(NamedTuple):
    """One run of a call that is written in the project. There are too many of them to be events."""

    site: Site
    context: Context
    guard: Condition
    callee: Value
    arguments: Arguments
    result: Value


class Stored(Event):
    """A container that is older than an enclosing loop got one more item."""

    container: Container
    value: Value


class Emptied(Event):
    """A container lost items, or was replaced."""

    container: Container


class Assigned(Event):
    value: Value
    # What the statement's right side, or the argument of a method that works in place, came to.
    operand: Value


class Carried(Event):
    """A variable or attribute that a loop changed in two successive iterations."""

    loop: Context
    holder: str
    before: Value
    after: Value
    writes: list[Assigned] = field(default_factory=list)


class Unfollowed(Event):
    """The interpreter gave up on some code that the job may run here."""

    why: GaveUp
    name: str
    # The project's functions or classes that it may be, where they are known.
    functions: Sequence[Value] = ()
    # What it was given, the receiver included.
    arguments: Sequence[Value] = ()

    @property
    def is_untimed(self) -> bool:
        """Nothing shows when it would run."""
        return self.why in ("hook", "uncalled")

    @property
    def has_no_end(self) -> bool:
        """It stands for all the rest of the job."""
        return self.why == "budget" and not self.functions
