"""Reaches modules, classes and functions that the job names only as it runs."""

import re
from collections.abc import Sequence
from pathlib import Path

from auditor.analysis.domain.choices import code_in
from auditor.analysis.domain.values import (
    NONE,
    Class,
    Const,
    Container,
    External,
    Function,
    Instance,
    Module,
    Text,
    Unknown,
    Value,
    string_of,
    words_in,
)
from auditor.analysis.interpreter.python import attributes, completed_names, containers, lazy_packages, modules
from auditor.analysis.interpreter.python.import_paths import modules_in, package_folder
from auditor.analysis.interpreter.python.machine import Machine
from auditor.frameworks.conventions import REGISTERS_ON_IMPORT
from auditor.sources.files.reading import read_text
from auditor.sources.python.packages import top_package

MOST_SWEPT = 300
_DOTTED = re.compile(r"[A-Za-z_]\w*(\.\w+)*")
_LISTS_FILES = re.compile(r"listdir|scandir|iterdir|glob\(|walk\(|iter_modules|walk_packages")


def import_module(m: Machine, name: Value, package: Value = NONE) -> Value:
    def one(option: Value) -> Value:
        option = _absolute(option, package)
        if not isinstance(option, Const):
            holder = (string_of(completed_names.parts_of(option)[0]) or "").rpartition(".")[0]
            folder = _folder_of(m, holder)
            inside = {f"{holder}.{module}": path for module, path in modules_in(folder).items()} if folder else {}
            if m.loops and not completed_names.is_chosen(option):
                return _sweep(m, [inside[fitting] for fitting in completed_names.matching(option, inside)])
            option = completed_names.among(m, option, inside)
        return m.each(option, lambda spelled: _imported(m, spelled))

    return m.each(name, one)


def locate(m: Machine, path: Value) -> Value:
    """What a dotted path names: `models.resnet.ResNet`, `os.path.join`."""

    def one(option: Value) -> Value:
        dotted = (string_of(option) or "").replace(":", ".")
        if not _DOTTED.fullmatch(dotted):
            return lost(m, option)
        found, rest = modules.import_start_of(m, dotted)
        for part in rest:
            found = attributes.get(m, found, part)
        return found

    return m.each(completed_names.spelled(m, path), one)


def member_names(m: Machine, owner: Value, name: Value) -> Value:
    """The members that `getattr(owner, name)` can mean."""
    if isinstance(name, Const) or not isinstance(owner, (Module, External, Class, Instance)):
        return name
    # Of so many, only those that the project asks for are followed, so the others need not be imported.
    if isinstance(owner, Module) and len(lazy_packages.promised_by(m, owner)) <= completed_names.MOST_NAMES:
        return completed_names.among(m, name, definitions(m, owner))
    return completed_names.spelled(m, name)


def lost_member(m: Machine, owner: Value, name: Value) -> Unknown:
    """What `getattr` gives for a name that is not spelled out: any of the project's code that fits it."""
    cls = owner.cls if isinstance(owner, Instance) else owner
    if not isinstance(cls, (Class, Module)):
        return Unknown()
    holders: Sequence[Module | Class] = cls.lineage if isinstance(cls, Class) else [cls]
    members = {str(key): m.read(one.slots, key) for one in reversed(holders) for key in one.slots.values}
    fitting = [members[key] for key in completed_names.matching(name, members) if not key.startswith("__")]
    if not (code := code_in(fitting)):
        return Unknown()
    return Unknown(sources=tuple(code), selects=True)


def lost(m: Machine, name: Value) -> Unknown:
    """What a name of code that is not spelled out stands for."""
    m.give_up("lost", words_in(name).strip())
    return Unknown()


def definitions(m: Machine, module: Module) -> dict[str, Value]:
    """The project's public classes and functions in a module, those of its star imports included."""
    found: dict[str, Value] = {}
    for source in modules.with_star_imports(m, module):
        for promised in lazy_packages.promised_by(m, source)[:MOST_SWEPT]:
            lazy_packages.provide(m, source, promised)
        for name in list(source.slots.values):
            value = m.read(source.slots, name)
            if isinstance(name, str) and not name.startswith("_") and _is_own(value):
                found.setdefault(name, value)
    return found


def as_table(m: Machine, module: Module) -> Container:
    """What `globals()` and a module's `__dict__` hold, as far as it can be called."""
    table = containers.new(m, "dict")
    table.entries.values.update(definitions(m, module).items())
    table.exact = False
    return table


def _is_own(value: Value) -> bool:
    return any(isinstance(one, (Function, Class)) for one in code_in([value]))


def _imported(m: Machine, name: Value) -> Value:
    dotted = string_of(name) or ""
    if not _DOTTED.fullmatch(dotted):
        return lost(m, name)
    found, rest = modules.import_start_of(m, dotted)
    return External(dotted) if rest else found


def _absolute(name: Value, package: Value) -> Value:
    first, *rest = completed_names.parts_of(name)
    start, base = string_of(first) or "", string_of(package)
    if not start.startswith(".") or base is None:
        return name
    relative = start.lstrip(".")
    whole = Const(f"{base.rsplit('.', len(start) - len(relative) - 1)[0]}.{relative}")
    return Text((whole, *rest)) if rest else whole


def _folder_of(m: Machine, dotted: str) -> Path | None:
    package = _imported(m, Const(dotted)) if dotted else NONE
    return package_folder(package.path) if isinstance(package, Module) else None


def _sweep(m: Machine, paths: list[Path]) -> Value:
    """A loop imports the modules of a folder, so that what they define registers itself.

    Where the name does not show which folder, the modules of the package that register something are meant.
    """
    importing = m.frame.scope.module
    if m.library or not importing.shown:
        return Unknown()
    if not paths and _LISTS_FILES.search(read_text(importing.path)):
        paths = list(modules_in(importing.path.parent).values()) if importing.path.name == "__init__.py" else []
        paths += _registering(m, top_package(importing.path))
    # The loop's own tests only pick the Python files out of a listing.
    path, m.path = m.path, m.frame.floor
    if len(paths) > MOST_SWEPT:
        m.give_up("too-many", importing.name)
    for file in paths[:MOST_SWEPT]:
        if file != m.main.path:
            modules.import_file(m, file)
    m.path = path
    return Unknown()


class _Swept(set[Path]):
    """The packages that were searched for modules that register something."""


def _registering(m: Machine, package: Path | None) -> list[Path]:
    if package is None or package in m.state(_Swept):
        return []
    m.state(_Swept).add(package)
    files = (file for file in m.project.all_files() if file.suffix == ".py" and file.is_relative_to(package))
    return [file for file in files if REGISTERS_ON_IMPORT.search(read_text(file))]
