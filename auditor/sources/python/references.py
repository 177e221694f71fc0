"""What a function's text refers to and changes, for when it is not run."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.sources.python import ir
from auditor.sources.python.walking import SHRINKING_METHODS, walk

# `a.b[i].c` is ("a", "b", "c"). It starts with "" if it hangs on anything but a variable or `super()`.
Dotted = tuple[str, ...]


class Outline(Struct):
    """The functions that are nested in it count as part of it."""

    calls: set[Dotted] = set()
    # Those of the calls that have no arguments.
    bare_calls: set[Dotted] = set()
    references: set[Dotted] = set()
    # What it rebinds, shrinks or deletes.
    emptied: set[Dotted] = set()
    strings: set[str] = set()
    # Its own variables, and for each that it imports the full name.
    variables: dict[str, str] = {}


def outline(function: ir.FunctionDef) -> Outline:
    found = Outline()
    for node in walk([function.parameters, function.body]):
        match node:
            case ir.Name() | ir.Attribute():
                found.references.add(dotted(node))
            case ir.Call(callee=callee):
                _note_call(found, dotted(callee), bare=not node.arguments)
            case ir.Constant(value=str(text)):
                found.strings.add(text)
            case ir.Assign(targets=targets) | ir.Delete(targets=targets):
                _note_targets(found, targets, function)
            case ir.For(target=target) | ir.Clause(target=target) | ir.With(target=ir.Name() as target):
                _note_targets(found, [target], function)
            case ir.Parameter(name=name):
                found.variables.setdefault(name, "")
            case ir.Import(module=module, alias=alias):
                top = module.partition(".")[0]
                found.variables[alias or top] = module if alias else top
            case ir.ImportFrom(module=module, names=names):
                found.variables.update((alias or name, f"{module}.{name}") for name, alias in names)
    return found


def dotted(node: ir.Expr) -> Dotted:
    match node:
        case ir.Name(name=name):
            return (name,)
        case ir.Attribute(value=value, name=name):
            return (*dotted(value), name)
        case ir.Subscript(value=value):
            return dotted(value)
        case ir.Call(callee=ir.Name(name="super")):
            return ("super",)
    return ("",)


def _note_call(found: Outline, callee: Dotted, *, bare: bool) -> None:
    found.calls.add(callee)
    if bare:
        found.bare_calls.add(callee)
    if len(callee) > 1 and callee[-1] in SHRINKING_METHODS:
        found.emptied.add(callee[:-1])


def _note_targets(found: Outline, targets: list[ir.Expr], function: ir.FunctionDef) -> None:
    for target in _flattened(targets):
        if isinstance(target, ir.Name) and target.name not in (*function.globals, *function.nonlocals):
            found.variables.setdefault(target.name, "")
        else:
            found.emptied.add(dotted(target))


def _flattened(targets: list[ir.Expr]) -> Iterator[ir.Expr]:
    for target in targets:
        yield from _flattened(target.items) if isinstance(target, ir.Collection) else [target]
