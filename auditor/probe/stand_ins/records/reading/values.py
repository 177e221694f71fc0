"""What an expression may stand for, besides a `Shape`, a container of values, or one of the job's live objects.

A list of one value stands for any number of its like.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from ....tracing.frames import ProjectFiles
from ..shapes import Demand, Shape

MOST_ITEMS = 24
SCALARS = (str, int, float, bool, type(None))


class Abstract:
    """Not an object of the job's."""


UNKNOWN: Any = Abstract()


@dataclass(eq=False)
class Table(Abstract):
    """Records that can be indexed by column too: a `Dataset`, a batch, or a data frame and each of its rows."""

    record: Shape
    is_frame: bool = False


@dataclass(eq=False)
class Splits(Abstract):
    table: Table


@dataclass(eq=False)
class ColumnNames(Abstract):
    record: Shape


@dataclass(eq=False)
class Function(Abstract):
    node: Any
    scope: Scope
    defaults: dict[str, Any]


@dataclass(eq=False)
class Class(Abstract):
    members: dict[str, Any]
    bases: list[Any]


@dataclass(eq=False)
class Instance(Abstract):
    kind: Any
    # For `super()`: the object to which the parent's methods are bound.
    subject: Any = None


@dataclass(eq=False)
class Call(Abstract):
    """As a value, it is a `partial`, or a call that got no data and is run only if its result is needed."""

    callee: Any
    args: list[Any]
    kwargs: dict[str, Any]
    is_partial: bool = False
    # What the source calls the callee, and the object of which it is an attribute.
    name: str = ""
    owner: Any = UNKNOWN

    def argument(self, position: int, *names: str, default: Any = UNKNOWN) -> Any:
        given = [*self.args[position : position + 1], *(self.kwargs[name] for name in names if name in self.kwargs)]
        return given[0] if given else default

    @property
    def arguments(self) -> list[Any]:
        return [*self.args, *self.kwargs.values()]


@dataclass
class Reading:
    """One pass over the code that is about to use some data."""

    files: ProjectFiles
    demand: Demand
    # Gives a call's result. The language knows no library.
    perform: Callable[[Reading, Call], Any]
    # The installed package that asked for the data, whose code is read like the project's.
    package: str | None = None
    # Set if the job has so far only asked whether this file exists.
    path: str | None = None
    # The attributes that the code sets, by their object's id. The objects themselves are never changed.
    attributes: dict[int, tuple[Any, dict[str, Any]]] = field(default_factory=dict)
    modules: dict[int, Scope] = field(default_factory=dict)
    results: dict[Call, Any] = field(default_factory=dict)
    running: list[Any] = field(default_factory=list)
    # What a `DataLoader` was last seen to give.
    batch: Any = UNKNOWN
    steps_left: int = 50_000

    def attributes_of(self, owner: Any) -> dict[str, Any]:
        return self.attributes.setdefault(id(owner), (owner, {}))[1]

    def module_scope(self, namespace: dict[str, Any]) -> Scope:
        if id(namespace) not in self.modules:
            self.modules[id(namespace)] = Scope(self, dict(namespace))
        return self.modules[id(namespace)]


@dataclass(eq=False)
class Scope:
    reading: Reading
    variables: dict[str, Any]
    outer: Scope | None = None
    returned: list[Any] = field(default_factory=list)
    # In a frame that is running: the call that it waits for, and what gives that call's result.
    waiting: tuple[Any, Any] | None = None

    def inner(self, variables: dict[str, Any]) -> Scope:
        return Scope(self.reading, variables, self, waiting=self.waiting)

    def look_up(self, name: str) -> Any:
        if name in self.variables:
            return self.variables[name]
        return self.outer.look_up(name) if self.outer else vars(builtins).get(name, UNKNOWN)


def is_a(value: Any, *kinds: type) -> bool:
    """`isinstance` would ask a lazy object for its `__class__`."""
    return issubclass(type(value), kinds)


def is_live(value: Any) -> bool:
    return not is_a(value, Abstract, Shape)


def is_plain(value: Any) -> bool:
    """Known for sure, and safe to compute with."""
    if type(value) in (list, tuple, set, frozenset):
        return len(value) <= 1000 and all(map(is_plain, value))
    return is_a(value, *SCALARS)


def parts_of(value: Any, depth: int = 3) -> Iterator[Any]:
    """The value, or else what it contains."""
    if not is_a(value, list, tuple, dict):
        yield value
    elif depth:
        kind: Any = next(kind for kind in (list, tuple, dict) if is_a(value, kind))
        for part in islice(dict.values(value) if kind is dict else kind.__iter__(value), MOST_ITEMS):
            yield from parts_of(part, depth - 1)


def shapes_in(value: Any) -> list[Shape]:
    """Not those in a dictionary, which is a new record and not one of its values."""
    if type(value) in (list, tuple):
        return [shape for part in value[:MOST_ITEMS] for shape in shapes_in(part)]
    return [value] if type(value) is Shape else []


def strings_in(value: Any) -> list[str]:
    return [part for part in parts_of(value) if is_a(part, str)]
