"""Finds the stub program that describes something outside the project.

A stub is Python that this interpreter runs. `@stands_for("threading.*")` names what a definition describes, where `*`
matches within one part of a dotted name and `**` any number of parts. `fx` holds the effects that stubs can have.
"""

import re
from functools import cache

from auditor.analysis.domain.conditions import ALWAYS
from auditor.analysis.domain.values import MISSING, Class, External, Module, Slots, Value
from auditor.analysis.interpreter.python import attributes, modules
from auditor.analysis.interpreter.python.machine import Machine
from auditor.frameworks.libraries import STUB_FOLDER, STUBS


class _Loaded(dict[str, list[tuple[str, str, Value]]]):
    """For each stub program: a pattern of names, the text that they all end in, and what describes them."""


def described(m: Machine, name: str) -> Value | None:
    if name not in m.described:
        m.described[name] = _search(m, name)
    return m.described[name]


def resolve(m: Machine, value: Value) -> Value:
    """The stub for an external name, or for a member of an external class. Any other value is returned as it is."""
    if not isinstance(value, External):
        return value
    if found := described(m, value.name):
        return found
    parent, _, last = value.name.rpartition(".")
    owner = described(m, parent) if parent else None
    if isinstance(owner, Class) and attributes.in_class(m, owner.lineage, last) is not MISSING:
        return attributes.get(m, owner, last)
    return value


def register(m: Machine, glob: str, definition: Value) -> None:
    m.state(_Loaded)[m.frame.scope.module.name].append((glob, glob.rpartition("*")[2].lstrip("."), definition))


@cache
def _compiled(glob: str) -> re.Pattern[str]:
    return re.compile(glob.replace(".", r"\.").replace("**\\.", "\0").replace("*", "[^.]*").replace("\0", r"(?:.*\.)?"))


def _search(m: Machine, name: str) -> Value | None:
    for stub in STUBS.get(name.partition(".")[0], ()):
        _load(m, stub)
        for glob, ending, definition in m.state(_Loaded)[stub]:
            if name.endswith(ending) and _compiled(glob).fullmatch(name):
                return _named(m, definition, name.rpartition(".")[2])
    return None


def _named(m: Machine, definition: Value, name: str) -> Value:
    """One stub class stands for many, which messages and `isinstance` must tell apart."""
    if not isinstance(definition, Class) or definition.name == name:
        return definition
    key = f"{id(definition)}:{name}"
    return m.described.setdefault(key, Class(name, Slots(), definition.lineage, in_project=False)) or definition


def _load(m: Machine, stub: str) -> None:
    if stub in m.state(_Loaded):
        return
    m.state(_Loaded)[stub] = []
    module = Module(stub, STUB_FOLDER / f"{stub}.pystub", "")
    module.slots.values.update(fx=External("fx"), stands_for=External("fx.stands_for"))
    path, m.path = m.path, ALWAYS
    modules.run_module(m, module)
    m.path = path
    if "" in m.unreadable:
        raise RuntimeError(f"the stub for {stub} cannot be read: {m.unreadable['']}")
