"""What each call in the project leads to: as the interpreter saw it, else by its name."""

import builtins
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from auditor.analysis.domain.model_parts import is_model
from auditor.analysis.domain.values import (
    Bound,
    Class,
    Const,
    Decorated,
    External,
    Function,
    Instance,
    Method,
    Unknown,
    Value,
    is_a,
    is_tensor,
    options,
)
from auditor.analysis.timeline.timeline import Timeline, asked_once
from auditor.frameworks.libraries import is_understood
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name


class Callee(NamedTuple):
    """A `layer` is a library's module, loss or metric. A `given` one is chosen by a config or by an unknown caller."""

    kind: Literal["project", "library", "tensor method", "method", "layer", "given", "unseen"]
    # Dotted for a library's function.
    name: str = ""
    definition: ir.FunctionDef | None = None
    # For a method: the package that made its object, if that is known.
    package: str = ""


UNSEEN = Callee("unseen")


class Callees:
    def __init__(self, timeline: Timeline) -> None:
        self._syntax, self._calls, self._calls_at = timeline.syntax, timeline.calls, timeline.calls_at

    def of(self, call: ir.Call) -> list[Callee]:
        values = {id(one): one for made in self._calls_at(call) for _, one in options(made.callee)}
        found = [each for value in values.values() for each in self._of_value(value, call)]
        return list(
            {
                (one.kind, one.name, one.package, id(one.definition)): one for one in found or self._by_name(call)
            }.values()
        )

    @cached_property
    def handed_over(self) -> list[Value]:
        """All that the job passes to packages which the scan knows nothing about."""
        found: list[Value] = []
        for call in self._calls:
            packages = (self._package_of(one) for _, one in options(call.callee))
            if any(package and not is_understood(package) for package in packages):
                found += (one for argument in call.arguments.values() for _, one in options(argument))
        return found

    def _of_value(self, value: Value, call: ir.Call) -> Iterator[Callee]:
        name = last_name(call.callee)
        match value:
            case Bound(function=inner) | Decorated(function=inner):
                yield from (each for _, one in options(inner) for each in self._of_value(one, call))
            case Function() if value.scope.module.shown:
                yield self._project(value.scope.module.shown, value.definition)
            case Function():
                # A stub: the framework's own method, or its wrapper around a function of the project.
                yield from self._by_name(call) if value.scope.definition else [Callee("method", name)]
            case Class() | Instance():
                yield from self._of_class(value, call)
            case External():
                yield _of_library(value.name)
            case Method():
                yield Callee("method", name)
            case Unknown():
                yield from self._of_unknown(value, call)
            case Const():
                pass  # `None`, on a path that fails or that a test rules out
            case _:
                yield UNSEEN

    def _of_class(self, value: Class | Instance, call: ir.Call) -> Iterator[Callee]:
        cls, names = (value, ["__init__"]) if isinstance(value, Class) else (value.cls, ["__call__", "forward"])
        own = [each.slots.values.get(name) for name in names for each in cls.lineage if each.in_project]
        if method := next(filter(None, own), None):
            yield from self._of_value(method, call) if not isinstance(method, Class | Instance) else [UNSEEN]
        elif isinstance(value, Instance):
            yield Callee("layer") if is_model(value) or is_a(value, "Metric") else UNSEEN
        else:
            yield UNSEEN if cls.in_project else Callee("library", cls.name)

    def _of_unknown(self, value: Unknown, call: ir.Call) -> Iterator[Callee]:
        maker = self._package_of(value)
        if (maker and not is_understood(maker)) or (value.owner is None and value in self._loaded):
            yield UNSEEN
        elif value.role == "model" or (value.owner is None and maker and maker not in sys.stdlib_module_names):
            yield Callee("layer")
        elif value.owner is None:
            yield Callee("given", value.name or last_name(call.callee))
        elif is_tensor(value.owner):
            yield Callee("tensor method", value.name)
        elif isinstance(value.owner, Instance) and value.owner.cls.open:
            yield UNSEEN
        else:
            yield from [Callee("method", value.name, package=maker)] if maker else self._by_name(call)

    def _package_of(self, value: Value) -> str:
        """The one that the function is from, or that made the object which this is or is part of."""
        while isinstance(value, Unknown) and isinstance(value.owner, Unknown):
            value = value.owner
        if isinstance(value, External):
            return value.name.partition(".")[0]
        return self._makers.get(value, "") if isinstance(value, Unknown) else ""

    def _by_name(self, call: ir.Call) -> Iterator[Callee]:
        name, path = last_name(call.callee), self._syntax.path_of(call)
        imported = self._imported_as(call.callee, path)
        if imported and is_understood(imported.partition(".")[0]):
            yield _of_library(imported)
            return
        own = [node for node in self._syntax.named(name, path) if isinstance(node, ir.FunctionDef)]
        if isinstance(call.callee, ir.Attribute) and not imported:
            yield from (
                Callee("project", name, one) for one in own if isinstance(self._syntax.parent(one), ir.ClassDef)
            )
            yield Callee("method", name)
        elif own:
            yield from (Callee("project", name, one) for one in own)
        elif imported:
            yield UNSEEN
        else:
            yield Callee("library", f"builtins.{name}") if hasattr(builtins, name) else Callee("given", name)

    def _imported_as(self, node: ir.Expr, path: str) -> str:
        if isinstance(node, ir.Attribute):
            owner = self._imported_as(node.value, path)
            return owner and f"{owner}.{node.name}"
        name = node.name if isinstance(node, ir.Name) else None
        for one in self._syntax.named_in(path, name) if name else ():
            if isinstance(one, ir.Import) and name == (one.alias or one.module.partition(".")[0]):
                return one.module if one.alias else name or ""
            if isinstance(one, ir.ImportFrom):
                for original in (original for original, alias in one.names if name == (alias or original)):
                    return f"{'.' * one.level}{one.module}.{original}"
        return ""

    def _project(self, path: str, definition: ir.FunctionDef) -> Callee:
        return Callee("project", definition.name, definition) if self._syntax.knows(path, definition) else UNSEEN

    @cached_property
    def _loaded(self) -> set[Value]:
        """An object from a file or a hub brings code of its own, whichever library fetched it."""
        loads = (
            one
            for one in self._calls
            if last_name(getattr(one.site.node, "callee", one.site.node)) in ("load", "loads", "load_model")
        )
        return {each for one in loads for _, each in options(one.result) if isinstance(each, Unknown)}

    @cached_property
    def _makers(self) -> dict[Value, str]:
        """The package whose function returned each value."""
        made = (one for one in reversed(self._calls) if isinstance(one.result, Unknown))
        return {one.result: one.callee.name.partition(".")[0] for one in made if isinstance(one.callee, External)}


def callees_of(timeline: Timeline) -> Callees:
    [callees] = _callees(timeline)
    return callees


@asked_once
def _callees(timeline: Timeline) -> Iterator[Callees]:
    yield Callees(timeline)


def _of_library(name: str) -> Callee:
    package = name.partition(".")[0]
    return Callee("library", name) if is_understood(package) else UNSEEN
