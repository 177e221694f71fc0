"""The interpreter's state.

Both sides of a branch run one after the other on the same objects. `path` says under which condition the current code
runs, a write holds only under the path on which it was made, and a read drops what the path rules out.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from auditor.analysis.domain.choices import NARROWED, choose, narrow
from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition, OutOfBudget, allow_work
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import (
    MISSING,
    Choice,
    Class,
    Container,
    Function,
    Instance,
    Module,
    Scope,
    Slots,
    Unknown,
    Value,
    options,
)
from auditor.analysis.interpreter.python.hooks import Hooks
from auditor.analysis.interpreter.python.import_paths import Importer
from auditor.analysis.timeline.events.base import Context, ContextKind, Event, Moment
from auditor.analysis.timeline.events.language import Assigned, CallMade, Emptied, GaveUp, Stored, Unfollowed
from auditor.model.launch import Launch
from auditor.sources.project import Project
from auditor.sources.python import ir
from auditor.sources.python.store import ModuleStore
from auditor.sources.versions.resolving import Resolved

E = TypeVar("E", bound=Event)
S = TypeVar("S")

# Past the first limit no more of the project's functions are entered; past the second the job is abandoned.
STATEMENT_BUDGET = 400_000
WORK_BUDGET = 3_000_000
# A larger test is taken as one that the scan cannot know. This is what keeps conditions from growing without bound.
LARGEST_TEST = 16


class LoopExits(Struct):
    broke: Condition = NEVER
    continued: Condition = NEVER


class Frame(Struct):
    scope: Scope
    # The path at the start of its current outermost statement.
    floor: Condition
    receiver: Value | None = None
    caller: Frame | None = None
    returns: list[tuple[Condition, Value]] = []
    exits: list[LoopExits] = []
    on_yield: Callable[[Value], None] | None = None
    ignored_raise: bool = False


class Change(Struct):
    """What one pass of a loop did to a place that is older than the loop."""

    before: Value
    writes: list[Assigned] = []


class Loop(Struct):
    context: Context
    # Its passes together are one step of the job, so nothing is carried from one to the next.
    runs_once: bool = False
    repeating: bool = False
    changes: dict[tuple[Slots, Hashable], Change] = {}
    # What stands for the numbers that its first pass changed.
    counters: list[Unknown] = []


class Profile(Struct):
    """What the calls of one function have cost, and how many of the latest gave no new kind of event."""

    calls: int = 0
    work: int = 0
    idle_calls: int = 0
    calls_by_mode: dict[Hashable, int] = {}
    active: int = 0


class _Inside(Struct):
    m: Machine
    context: Context
    outer: Context

    def __enter__(self) -> Context:
        self.m.context = self.context
        return self.context

    def __exit__(self, *error: object) -> None:
        self.m.context = self.outer


class Machine:
    def __init__(
        self,
        project: Project,
        store: ModuleStore,
        script: Path,
        versions: Mapping[str, Resolved],
        hooks: Hooks,
        *,
        library: bool,
    ) -> None:
        self.hooks = hooks
        self.project = project
        self.store = store
        self.versions = versions
        # Library code has unknown callers, so the state that they leave is unknown too.
        self.library = library
        self.importer = Importer(project.root, script)

        self.main = Module(self.importer.dotted_name(script), script, project.relative(script))
        self.path = ALWAYS
        self.site = Site(self.main.shown, ir.Opaque((1, 1, 1, 1)))
        self.context = Context("library" if library else "script", self.site, None)
        self.frame = Frame(Scope(self.main.slots, self.main), ALWAYS)
        self.loops: list[Loop] = []
        self.depth = 0
        # The right side of the assignment that is being made.
        self.operand: Value = MISSING

        # When code that the scan cannot see has run.

        self.modules: dict[Path, Module] = {}
        self.described: dict[str, Value | None] = {}
        self.shared: dict[Hashable, Unknown] = {}
        self.functions: dict[int, Function] = {}
        self.classes: list[tuple[Module, ir.ClassDef, Class]] = []
        self.profiles: dict[int, Profile] = {}

        self.events: list[Event] = []
        self.calls: list[CallMade] = []
        self.kinds_of_event: set[tuple[type, int, str]] = set()
        self.unreadable: dict[str, str] = {}
        self.limits: dict[str, None] = {}
        self.statements = 0
        # Every command that starts the script.
        self.launches: Sequence[Launch] = ()
        # The configs and shell scripts that were read for this job, as they are shown.
        self.other_files: set[str] = set()
        self._states: dict[type, Any] = {}

    def state(self, kind: type[S]) -> S:
        """The job's one object of this class, in which an observer or a library keeps what it must remember."""
        try:
            state: S = self._states[kind]
        except KeyError:
            state = self._states[kind] = kind()
        return state

    @contextmanager
    def aside(self, *kinds: type) -> Iterator[None]:
        """A block that works on copies of these kinds of state. Afterwards they and the path are as before it."""
        control = self.path, self.loops
        states: dict[type, Any] = {kind: self.state(kind) for kind in kinds}
        self._states.update({kind: copy(state) for kind, state in states.items()})
        try:
            yield
        finally:
            self.path, self.loops = control
            self._states.update(states)

    def modules_run(self) -> list[Module]:
        """The project's, the script first."""
        return [module for module in (self.main, *self.modules.values()) if module.started and module.shown]

    def refill_budget(self) -> None:
        self.statements = 0
        allow_work(WORK_BUDGET)

    def check_budget(self) -> None:
        if self.statements > 2 * STATEMENT_BUDGET:
            raise OutOfBudget

    def give_up(
        self,
        why: GaveUp,
        name: str,
        functions: Sequence[Value] = (),
        arguments: Sequence[Value] = (),
        *,
        only: Condition = ALWAYS,
        limit: str = "",
    ) -> None:
        """The one door for code that is not followed. A `limit` is reported, since the scan is then incomplete."""
        if limit:
            self.limits[limit] = None
        # Not through `emit`: giving up shows nothing new about the function that it happens in.
        if (moment := self.now(only)).guard:
            self.events.append(Unfollowed(moment, why, name, functions, arguments))

    def now(self, only: Condition = ALWAYS) -> Moment:
        return self.hooks.moment(self, self.path & only)

    def emit(self, event: E) -> E:
        if event.guard:
            self.events.append(event)
            subject = event.container.holder if isinstance(event, (Stored, Emptied)) else ""
            self.kinds_of_event.add((type(event), id(self.site.node), subject))
        return event

    def inside(self, kind: ContextKind, name: str = "") -> AbstractContextManager[Context]:
        return _Inside(self, Context(kind, self.site, self.context, name, len(self.events)), self.context)

    def simplify(self, test: Condition) -> Condition:
        """A test, as it stands on the current path."""
        if not self.path & test:
            return NEVER
        if test is ALWAYS or self.path.implies(test):
            return ALWAYS
        return (test.given(self.path) if test.weight > 2 else test).within(LARGEST_TEST)

    def on_path(self, new: Condition, old: Condition) -> Condition:
        """A piece of state after it is set to `new` on the current path."""
        return (self.path & new) | (~self.path & old)

    @contextmanager
    def assuming(self, condition: Condition) -> Iterator[bool]:
        """Narrows the path for a block, and says whether any of it is left."""
        entry = self.path
        condition = self.simplify(condition)
        self.path = entry & condition
        yield bool(self.path)
        self.path |= entry & ~condition

    def only_if(self, condition: Condition, action: Callable[[], Value]) -> Value:
        entry = self.path
        condition = self.simplify(condition)
        self.path = entry & condition
        result = action() if self.path else Unknown()
        self.path |= entry & ~condition
        return result

    def each(self, value: Value, action: Callable[[Value], Value]) -> Value:
        """Applies `action` to every option of `value`, each on its own part of the path."""
        if not isinstance(value, Choice):
            return action(value)
        entry = self.path
        ended = covered = NEVER
        results = []
        for when, option in value.options:
            self.path = entry
            when = self.simplify(when)
            start = self.path = entry & when & ~covered
            when, covered = when & ~covered, covered | when
            if start:
                results.append((when, action(option)))
                if self.path is not start:
                    ended |= start & ~self.path
        self.path = entry & ~ended
        return choose(results)

    def read(self, slots: Slots, key: Hashable) -> Value:
        value = slots.values.get(key, MISSING)
        return narrow(value, self.path) if type(value) in NARROWED else value

    def write(
        self, slots: Slots, key: Hashable, value: Value, *, variable: bool = False, joined: Value | None = None
    ) -> None:
        """Reading a variable that is not bound fails, so its first value holds on every path.

        A place that stands for many keeps `joined`: the value together with those that it held.
        """
        old = slots.values.get(key, MISSING)
        if self.loops and slots.age < self.loops[-1].context.age:
            self._note_change(slots, key, old, value)
        value = joined or value
        if self.path is slots.born or (variable and old is MISSING):
            slots.values[key] = value
        else:
            here = self.path.given(slots.born)
            merged = slots.values[key] = choose([(here, value), (~here, old)])
            if isinstance(merged, Unknown) and merged.selects and merged is not value and merged is not old:
                merged.latest = (self.path, value)

    def outlives_a_loop(self, container: Container) -> bool:
        return any(container.age < loop.context.age and not loop.runs_once for loop in self.loops)

    def note_emptied(self, container: Container, only: Condition = ALWAYS) -> None:
        if self.outlives_a_loop(container):
            self.emit(Emptied(self.now(only), container))

    def backdate(self, value: Value, like: Container) -> None:
        """What a dict makes on demand lives as long as the dict does."""
        if isinstance(value, Container):
            value.entries.age, value.parent = like.age, like
        elif isinstance(value, Instance) and value.slots.age > like.age:
            value.slots.age = like.age
            for held in value.slots.values.values():
                if isinstance(held, Container) and held.age > like.age:
                    self.backdate(held, like)

    def symbol(self, key: Hashable, name: str = "") -> Unknown:
        """The one unknown that stands for `key` throughout the job."""
        if key not in self.shared:
            self.shared[key] = Unknown(name)
        return self.shared[key]

    def _note_change(self, slots: Slots, key: Hashable, old: Value, value: Value) -> None:
        for when, option in options(old):
            if isinstance(option, Container) and all(option is not kept for _, kept in options(value)):
                self.note_emptied(option, when)
        write = Assigned(self.now(), value, self.operand)
        for loop in self.loops:
            if slots.age < loop.context.age:
                loop.changes.setdefault((slots, key), Change(old)).writes.append(write)
