"""The source that a job ran, for the questions that its values cannot answer."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from auditor.analysis.domain.values import MISSING, Class, Decorated, External, Function, Module, Value
from auditor.analysis.interpreter.python.machine import Machine
from auditor.model.finding import Location
from auditor.sources.files.reading import is_folder
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

MOST_FUNCTIONS = 64


class Block(Struct, eq=False, dict=True):
    """All the nodes of one function that was entered, or of a module's top level."""

    function: Function | None
    nodes: list[ir.Node]

    @property
    def name(self) -> str:
        """What a call of it is written as."""
        if not self.function:
            return ""
        owner, name = self.function.scope.defines, self.function.definition.name
        return owner.name if owner and name == "__init__" else name

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(node.name for node in self.nodes if isinstance(node, ir.Name | ir.Attribute))

    @property
    def is_of_a_model(self) -> bool:
        owner = self.function.scope.defines if self.function else None
        bases = {cls.name for cls in owner.lineage if not cls.in_project} if owner else set()
        return (owner is not None and self.name in ("forward", "backward")) or (
            "Module" in bases and "LightningModule" not in bases
        )


class Executed:
    """One for each job. It is to be read once the job has been interpreted."""

    def __init__(self, m: Machine) -> None:
        self._m = m
        self._calls: dict[str, dict[ir.Span, ir.Call]] = {}

    @property
    def script(self) -> Module:
        return self._m.main

    @property
    def root(self) -> Path:
        return self._m.project.root

    @cached_property
    def top_level(self) -> list[ir.Stmt]:
        return self._body(self.script.path)

    @cached_property
    def functions(self) -> list[ir.FunctionDef]:
        return [block.function.definition for block in self.blocks if block.function]

    @cached_property
    def blocks(self) -> list[Block]:
        bodies = [self._body(path) for path in dict.fromkeys(module.path for module in self._m.modules_run())]
        outside = [[each for each in body if not isinstance(each, ir.FunctionDef | ir.ClassDef)] for body in bodies]
        return [
            *(Block(None, list(walk(body))) for body in outside),
            *(Block(function, list(walk(function.definition.body))) for function in self._m.functions_entered()),
        ]

    @cached_property
    def names(self) -> frozenset[str]:
        """Every variable and attribute that this code mentions. One imported under another name goes by both."""
        written = {name for block in self.blocks for name in block.names}
        imports = (node for block in self.blocks for node in block.nodes if isinstance(node, ir.ImportFrom))
        return frozenset(written | {name for node in imports for name, alias in node.names if alias in written})

    @cached_property
    def outside_models(self) -> list[Block]:
        """Without what runs only as part of building a model, or of its forward and backward passes."""
        left = [block for block in self.blocks if not block.is_of_a_model]
        found = [block for block in left if not block.function or block.name not in self.names]
        left = [block for block in left if block not in found]
        for block in found:
            found += [other for other in left if other.name in block.names]
            left = [other for other in left if other.name not in block.names]
        return found

    @cached_property
    def defined(self) -> frozenset[str]:
        """The names of the project's classes, and of its functions that were entered."""
        return frozenset([*(each.name for each in self.functions), *(cls.name for _, _, cls in self._m.classes)])

    def call_at(self, at: Location | None) -> ir.Call | None:
        if at is None or not at.path:
            return None
        if at.path not in self._calls:
            nodes = walk(self._body(self.root / at.path))
            self._calls[at.path] = {node.span: node for node in nodes if isinstance(node, ir.Call)}
        return self._calls[at.path].get((at.line, at.column, at.end_line, at.end_column))

    def called_at(self, at: Location | None) -> str:
        """The dotted name of the library's function that is called there, else `.name`. Empty if there is no call."""
        call = self.call_at(at)
        if not call or not at:
            return ""
        module = self.script if at.path == self.script.shown else self._m.modules.get(self.root / at.path)
        callee = _named_in(module, call.callee) if module else MISSING
        return callee.name if isinstance(callee, External) else f".{last_name(call.callee)}"

    def _body(self, path: Path) -> list[ir.Stmt]:
        module = None if is_folder(path) else self._m.store.load(path)
        return module.body if isinstance(module, ir.Module) else []


def methods_of(cls: Class) -> Iterator[Function]:
    """Those that the project wrote, inherited and overridden ones included. An override comes first."""
    for owner in cls.lineage:
        for member in owner.slots.values.values() if owner.in_project else ():
            function = member.function if isinstance(member, Decorated) else member
            if isinstance(function, Function):
                yield function


def method_named(cls: Class, name: str) -> Function | None:
    return next((method for method in methods_of(cls) if method.definition.name == name), None)


def nodes_of(cls: Class, *, without: tuple[str, ...] = ()) -> list[ir.Node]:
    """Of its methods, and of the project's functions that they call by name."""
    functions = [method for method in methods_of(cls) if method.definition.name not in without]
    nodes: list[ir.Node] = []
    for function in functions:
        own = list(walk([function.definition]))
        nodes += own
        for callee in (node.callee for node in own if isinstance(node, ir.Call)):
            helper = _named_in(function.scope.module, callee)
            if isinstance(helper, Function) and helper not in functions and len(functions) < MOST_FUNCTIONS:
                functions.append(helper)
    return nodes


def _named_in(module: Module, name: ir.Expr) -> Value:
    """What a dotted name means at the top level of a module."""
    if isinstance(name, ir.Name):
        return module.slots.values.get(name.name, MISSING)
    owner = _named_in(module, name.value) if isinstance(name, ir.Attribute) else MISSING
    if isinstance(owner, External):
        return External(f"{owner.name}.{last_name(name)}")
    return owner.slots.values.get(last_name(name), MISSING) if isinstance(owner, Module) else MISSING
