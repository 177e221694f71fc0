"""What the language asks of those who know the libraries. `interpreter/wiring.py` answers.

A hook that may return None is asked first, and None leaves the matter to the language.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.values import Arguments, Container, External, Module, Unknown, Value
from auditor.analysis.timeline.events.base import Moment
from auditor.sources.python import ir

if TYPE_CHECKING:
    from auditor.analysis.interpreter.python.machine import Loop, Machine

# An operator, and the constant on its right.
Test = tuple[str, Any]
Watcher = Callable[["Machine", Any, ir.Expr], Value]


class _State(Protocol):
    def moment(self, m: Machine, guard: Condition) -> Moment:
        """The state to record with an event."""

    def mode(self, m: Machine) -> Hashable:
        """What decides how a function runs, besides its arguments. It gets a look in each mode."""


class _Calls(Protocol):
    def call(self, m: Machine, callee: Value, arguments: Arguments) -> Value:
        """Every call, the implicit ones too. `calls.run` follows those that there is code for."""

    def call_as_written(self, m: Machine, node: ir.Call, callee: Value, arguments: Arguments) -> Value:
        """A call in the source. `calls.call` makes it."""

    def decorate(self, m: Machine, node: ir.Expr, decorator: Value, value: Value) -> Value | None: ...

    def free_input(self, m: Machine, label: str, name: str, default: Value) -> Value:
        """A parameter or a field that comes from outside the code."""

    def import_module(self, m: Machine, module: Module | External) -> None:
        """A module of the project, which `modules.run_module` runs, or a package outside it."""


class _Data(Protocol):
    @property
    def watchers(self) -> Mapping[type, Watcher]:
        """By the type of the value that an expression has come to. Each may replace that value."""

    def attribute(self, m: Machine, owner: Value, name: str) -> Value | None:
        """One that no module, class or function of the code defines."""

    def set_attribute(self, m: Machine, owner: Value, name: str, value: Value) -> Value | None:
        """What to write, or None if nothing is left to write."""

    def item(self, m: Machine, whole: Value, key: Value, default: Value) -> Value:
        """One that the code is not seen to have put there."""

    def item_as_written(self, m: Machine, whole: Value, key: Value) -> Value:
        """A subscript in the source. `containers.get_item` reads it."""

    def add_item(self, m: Machine, container: Container, key: Value | None, value: Value) -> Value:
        """What to store under a key that is not known, or to append in a loop that the container outlives."""

    def operator(self, m: Machine, left: Value, symbol: str, right: Value) -> Value | None:
        """Any operator in the source. That of `[]=` is what the whole becomes, and `~` has nothing on its left."""

    def derive(self, m: Machine, left: Value, symbol: str, right: Value) -> Value:
        """The result of an operator that the language cannot work out."""

    def changed_in_place(self, m: Machine, before: Value, after: Value) -> None:
        """By `+=` and the like, or by `[]=`."""


class _Control(Protocol):
    def test(self, m: Machine, value: Value, test: Test) -> Condition | None:
        """When a value that is no constant passes. A choice is asked about whole, and then option by option."""

    def opened_test(self, m: Machine, value: Unknown, test: Test, fresh: Condition) -> None:
        """The condition `fresh` was made to stand for this test."""

    def compared(self, m: Machine, left: Value, operator: str, right: Value, holds: Condition) -> Condition:
        """What to take for a comparison that the language found to hold under `holds`."""

    def branch(self, m: Machine, node: ir.Stmt, test: Condition) -> AbstractContextManager[None]:
        """Around what an `if`, `while` or `try` decides."""

    def iterate(self, m: Machine, iterable: Value, item: Value | None) -> Container:
        """The items of an iterable that is no container. `item` is what its `__next__` gives, if that is known."""

    def unrolls(self, iterable: Value) -> bool:
        """Whether a loop takes its items one by one, however many there are."""

    def first_pass(self, m: Machine, loop: Loop) -> AbstractContextManager[None]:
        """Around the first pass of a loop that is not unrolled."""


class Hooks(_State, _Calls, _Data, _Control, Protocol):
    pass
