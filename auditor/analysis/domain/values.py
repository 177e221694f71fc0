"""Abstract values: what the interpreter knows about the objects of a job."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct

from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition, work_done
from auditor.model.finding import Location
from auditor.model.launch import Launch
from auditor.sources.python import ir

if TYPE_CHECKING:
    from auditor.analysis.domain.rank_variation import Made, Origin
    from auditor.analysis.timeline.events.base import Context, Event
    from auditor.analysis.timeline.events.device import CheckpointLoaded


class Value:
    """Those that compare by content are never changed. They are not frozen, which would make each 3 times as dear."""

    __slots__ = ()

    def __repr__(self) -> str:
        """For those that compare by identity. Spelling out all that one leads to can take gigabytes."""
        return getattr(self, "name", "") or type(self).__name__


Options = tuple[tuple[Condition, Value], ...]


class Slots(Struct, eq=False):
    """Named places that hold values: a scope's variables, an object's attributes, a dict's entries."""

    # The path on which they came to be. A write on that same path replaces the old value outright.
    born: Condition = ALWAYS
    # What a name is prefixed with in a message: `Model.` for an instance.
    prefix: str = ""
    # The name of the container whose entries these are.
    whole: str = ""
    values: dict[Hashable, Value] = {}
    age: int = msgspec.field(default_factory=work_done)
    # They were filled under names that the scan does not know, as from a config file.
    hold_settings: bool = False


@dataclass(slots=True, unsafe_hash=True)
class Const(Value):
    value: bool | int | float | str | None
    at: Location | None = field(default=None, compare=False)


@dataclass(eq=False, repr=False, slots=True)
class Missing(Value):
    """No such attribute, key or argument."""


NONE, TRUE, FALSE, MISSING = Const(None), Const(True), Const(False), Missing()


@dataclass(slots=True, unsafe_hash=True)
class Choice(Value):
    """One of several values, each under its own condition. The conditions exclude each other."""

    options: Options


@dataclass(slots=True, unsafe_hash=True)
class Input:
    """A flag, environment variable or config value. Its default is a hint, never a constant."""

    label: str
    default: Value | None = None
    # For a value from a config file: what it is under a launch command, or under none.
    under: Callable[[Launch | None], Value | None] | None = field(default=None, compare=False)


Role = Literal["", "tensor", "output", "batch", "model", "parameter", "optimizer"]


@dataclass(eq=False, repr=False, slots=True)
class Unknown(Value):
    """A value known only by its identity and its history. Tensors are of this kind.

    The role `output` is what a model that cannot be seen into returns: a tensor, or a structure that has some.
    """

    name: str = ""
    role: Role = ""
    input: Input | None = None
    # What it was computed from, and when autograd recorded that computation.
    sources: tuple[Value, ...] = ()
    tracked: Condition = NEVER
    # It is one of its sources, not something computed from them.
    selects: bool = False
    # It stands for the weights of the model that is called there, from which a graph starts.
    origin: Location | None = None
    # Only a backward pass through it proves that autograd recorded it.
    needs_proof: bool = False
    # It is a plain number if the sum that made it had no terms, or if the number won a comparison.
    may_be_number: bool = False
    # After its loop, the variable that holds it is still a plain number if the loop did not run.
    replaces_a_number: bool = False
    made_at: Location | None = None
    # The object that it is an attribute or item of.
    owner: Value | None = None
    # The checkpoint that it came out of.
    loaded: CheckpointLoaded | None = None
    slots: Slots = field(default_factory=Slots)
    # The tests made of it so far, and when each passes.
    tests: dict[tuple[str, object], Condition] = field(default_factory=dict)
    # If it joins a place's old and new tensors: the path of that write, and the new one.
    latest: tuple[Condition, Value] | None = None
    # For `rank_variation`: how it came about, what tracing that gave, and when a collective made the ranks agree on it.
    made: Made | None = None
    traced: Origin | None = None
    agreed: int | None = None
    # The job told its process group that this is the rank.
    is_the_rank: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class RankRead:
    """An expression of the project that came to the global rank."""

    path: str
    node: ir.Expr
    statement: ir.Node
    function: ir.FunctionDef | None
    # A variable in scope there that holds the local rank.
    local_rank_name: str | None
    # On no other path does it give anything but 0.
    is_only_a_rank: bool


@dataclass(slots=True, unsafe_hash=True)
class Rank(Value):
    """The process's own number, or its text."""

    scope: Literal["local", "global"]
    trail: tuple[RankRead, ...] = field(default=(), compare=False)


@dataclass(slots=True, unsafe_hash=True)
class Count(Value):
    """A number that is at least 2."""

    of: Literal["ranks", "gpus"]


@dataclass(slots=True, unsafe_hash=True)
class DefaultIndex(Value):
    """What `current_device()` returned before the device was selected: 0, on every rank."""

    read: Event


@dataclass(slots=True, unsafe_hash=True)
class Marker(Value):
    """Ties an object to the event that changed it."""

    event: Event


@dataclass(slots=True, unsafe_hash=True)
class Text(Value):
    """A string or path with parts that are not constant."""

    parts: tuple[Value, ...]


@dataclass(slots=True, unsafe_hash=True)
class Slice(Value):
    lower: Value
    upper: Value
    step: Value


@dataclass(slots=True, unsafe_hash=True)
class Device(Value):
    kind: str
    index: Value | None = None
    # Where the project spells it out.
    at: Location | None = field(default=None, compare=False)


@dataclass(slots=True, unsafe_hash=True)
class External(Value):
    """Something outside the project, by its dotted name."""

    name: str


@dataclass(eq=False, repr=False, slots=True)
class Container(Value):
    kind: Literal["list", "tuple", "set", "dict"]
    # Each item, with the condition under which it is present. A dict's are in `entries`.
    items: list[tuple[Condition, Value]] = field(default_factory=list)
    entries: Slots = field(default_factory=Slots)
    # Whether the items are all there is, in order. Otherwise each stands for any number like it.
    exact: bool = True
    made_at: Location | None = None
    parent: Container | None = None
    # A defaultdict's factory.
    factory: Value | None = None
    bounded: bool = False
    # A loop that it outlives asked for its length.
    measured: bool = False
    of_batches: bool = False
    # It has a few items at most, although they are not known one by one.
    short: bool = False

    @property
    def age(self) -> int:
        return self.entries.age

    @property
    def holder(self) -> str:
        """The variable or attribute that it was put in."""
        return self.entries.whole or (self.parent.holder if self.parent else "")

    def contents(self) -> Iterator[Value]:
        yield from (item for _, item in self.items)
        yield from self.entries.values.values()


@dataclass(eq=False, repr=False, slots=True)
class Module(Value):
    name: str
    # A file, or the folder of a namespace package.
    path: Path
    # As findings name it. Empty for a framework's stub.
    shown: str
    slots: Slots = field(default_factory=Slots)
    star_imports: list[Value] = field(default_factory=list)
    started: bool = False


@dataclass(slots=True, unsafe_hash=True)
class Imported(Value):
    """A name from a module that is run only if the name is used."""

    module: Module
    name: str


class Scope(Struct, eq=False):
    slots: Slots
    module: Module
    parent: Scope | None = None
    definition: ir.FunctionDef | None = None
    # Set on the scope of a class body, once the class exists.
    defines: Class | None = None
    is_class: bool = False


@dataclass(eq=False, repr=False, slots=True)
class Function(Value):
    definition: ir.FunctionDef
    scope: Scope
    defaults: dict[str, Value]
    slots: Slots = field(default_factory=Slots)


@dataclass(slots=True, unsafe_hash=True)
class Decorated(Value):
    """A function under a decorator that changes how the language treats it."""

    kind: Literal["staticmethod", "classmethod", "property", "contextmanager", "default_factory"]
    function: Value


@dataclass(eq=False, repr=False, slots=True)
class PendingContext(Value):
    """A call of a `@contextmanager` function, which runs when a `with` enters it."""

    function: Value
    arguments: Arguments


@dataclass(slots=True, unsafe_hash=True)
class Bound(Value):
    function: Value
    receiver: Value


@dataclass(slots=True, unsafe_hash=True)
class Method(Value):
    """A method of a value whose class is not interpreted: a list, a string, a tensor."""

    receiver: Value
    name: str


@dataclass(eq=False, repr=False, slots=True)
class Class(Value):
    name: str
    slots: Slots
    # Its bases, in the order in which attributes are looked up.
    ancestors: list[Class]
    in_project: bool
    # It has a base that the scan cannot see.
    open: bool = False
    annotated: list[str] = field(default_factory=list)
    is_dataclass: bool = False

    @property
    def lineage(self) -> list[Class]:
        return [self, *self.ancestors]


@dataclass(eq=False, repr=False, slots=True)
class Instance(Value):
    cls: Class
    slots: Slots
    made_in: Context


@dataclass(slots=True, unsafe_hash=True)
class Super(Value):
    after: Class
    receiver: Value


class Arguments(Struct):
    positional: list[Value] = []
    keywords: dict[str, Value] = {}
    # What a `*` of unknown length holds, and whether a `**` may hold keys that the scan cannot see.
    rest: Value | None = None
    more_keywords: bool = False

    def get(self, index: int | None, name: str = "") -> Value:
        if index is not None and index < len(self.positional):
            return self.positional[index]
        if name in self.keywords:
            return self.keywords[name]
        if index is not None and self.rest is not None:
            return self.rest
        return Unknown() if name and self.more_keywords else MISSING

    def prepend(self, first: Value) -> Arguments:
        return Arguments([first, *self.positional], self.keywords, self.rest, self.more_keywords)

    def skip(self, count: int) -> Arguments:
        return Arguments(self.positional[count:], self.keywords, self.rest, self.more_keywords)

    def values(self) -> tuple[Value, ...]:
        return (*self.positional, *self.keywords.values(), *([self.rest] if self.rest else ()))


def options(value: Value) -> Options:
    return value.options if isinstance(value, Choice) else ((ALWAYS, value),)


def is_tensor(value: Value) -> bool:
    return isinstance(value, Unknown) and value.role in ("tensor", "output", "parameter")


def may_have_graph(value: Value) -> bool:
    """Code that asks whether such a value is a tensor is told yes: if it is none, it has no graph to keep."""
    return is_tensor(value) or (isinstance(value, Unknown) and not value.role and bool(value.sources and value.tracked))


def string_of(value: Value) -> str | None:
    return value.value if isinstance(value, Const) and isinstance(value.value, str) else None


def sequence(kind: Literal["list", "tuple", "set"], items: Iterable[Value], *, exact: bool = True) -> Container:
    return Container(kind, [(ALWAYS, item) for item in items], exact=exact)


def words_in(value: Value, depth: int = 4) -> str:
    """All the literal text and names that went into a string or path."""
    words = []
    for _, option in options(value):
        if isinstance(option, Text) and depth:
            words += [words_in(part, depth - 1) for part in option.parts]
        elif isinstance(option, Unknown):
            words += [
                option.name,
                words_in(option.input.default, depth) if option.input and option.input.default else "",
            ]
        else:
            words.append(string_of(option) or "")
    return " ".join(words)


def instances_in(value: Value) -> Iterator[Instance]:
    return (option for _, option in options(value) if isinstance(option, Instance))


def is_a(value: Value, *names: str) -> bool:
    """Whether it is an instance of a framework's class of one of these names."""
    return isinstance(value, Instance) and any(cls.name in names and not cls.in_project for cls in value.cls.lineage)


def built_at(instance: Instance) -> Location | None:
    """The project's call that made it, if its stub noted that."""
    noted = instance.slots.values.get("_made_at")
    return noted.at if isinstance(noted, Const) else None
