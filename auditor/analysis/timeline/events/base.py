"""What a job does, as the interpreter records it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from typing import Literal, NamedTuple

from msgspec import Struct

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.sites import Site
from auditor.model.finding import Location

ContextKind = Literal[
    "script", "library", "main", "import", "class", "default", "call", "forward", "loop", "branch", "thread", "process",
    "version", "guess",
]  # fmt: skip


class Context(Struct, eq=False):
    """One level of what encloses an event. Events share these nodes, so together they form the job's call tree.

    A `branch` is an `if` on something that the scan cannot know. A `version` holds for some releases only.
    A `guess` is run as it is because of an identifier. It has a `name` if the callee itself was picked by that.
    """

    kind: ContextKind
    site: Site
    parent: Context | None
    # The function or module entered, or the package whose version matters.
    name: str = ""
    # The number of events before it began.
    order: int = 0
    # For a loop: when it began, on the clock that dates containers, whether it reads batches, and whether it is short.
    age: int = 0
    over_batches: bool = False
    short: bool = False
    # For a branch: its test compares something with a limit.
    tests_a_limit: bool = False
    # In library code: the scan itself repeats a training step here, since it cannot see the loop that does.
    repeats_a_step: bool = False

    def outwards(self) -> Iterator[Context]:
        context: Context | None = self
        while context:
            yield context
            context = context.parent

    def enclosing(self, kind: ContextKind) -> list[Context]:
        """Innermost first. A loop that starts processes repeats nothing inside one of them."""
        around = takewhile(lambda context: kind != "loop" or context.kind != "process", self.outwards())
        return [context for context in around if context.kind == kind]

    def nearest(self, *kinds: ContextKind) -> Context | None:
        context: Context | None = self
        while context and context.kind not in kinds:
            context = context.parent
        return context


class Moment(NamedTuple):
    """The interpreter's state when an event happened."""

    order: int
    site: Site
    context: Context
    guard: Condition
    # The thread's current device had been selected.
    selected: Condition


class Event(Struct, eq=False):
    moment: Moment

    @property
    def at(self) -> Location:
        return self.moment.site.location

    @property
    def guard(self) -> Condition:
        return self.moment.guard

    @property
    def context(self) -> Context:
        return self.moment.context

    @property
    def unselected(self) -> Condition:
        """A selection under a test that the scan cannot know is given the benefit of the doubt."""
        return self.moment.guard & ~self.moment.selected.possibly()

    def precedes(self, other: Event) -> bool:
        return self.moment.order < other.moment.order

    def argument(self, keyword: str) -> Location:
        """Where the call passes this keyword, else the whole call."""
        return self.moment.site.argument(keyword) or self.at

    def within(self, context: Context) -> bool:
        return context in self.context.outwards()
