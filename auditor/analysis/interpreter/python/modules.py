"""Imports, and the lookup of names."""

import builtins
from pathlib import Path

from auditor.analysis.domain.choices import NARROWED, narrow
from auditor.analysis.domain.values import MISSING, Choice, Const, External, Imported, Module, Scope, Unknown, Value
from auditor.analysis.interpreter.python import attributes, dynamic_names, lazy_packages, statements
from auditor.analysis.interpreter.python.import_paths import package_folder, submodule
from auditor.analysis.interpreter.python.machine import Frame, Machine
from auditor.frameworks.libraries import is_never_vendored
from auditor.sources.files.reading import Unreadable, is_folder
from auditor.sources.python import ir
from auditor.sources.python.packages import top_package


def run_module(m: Machine, module: Module) -> None:
    """Runs a module's top level, once."""
    if module.started:
        return
    module.started = True
    if is_folder(module.path):
        return
    lowered = m.store.load(module.path)
    if isinstance(lowered, Unreadable):
        m.unreadable[module.shown] = lowered.reason
        m.give_up("unresolved", module.name)
        return
    module.slots.born = entry = m.path
    frame, site, loops = m.frame, m.site, m.loops
    m.frame, m.loops = Frame(Scope(module.slots, module), m.path), []
    try:
        statements.run_outermost(m, lowered.body)
    finally:
        m.frame, m.site, m.loops = frame, site, loops
        m.path = m.path or entry


def run_import(m: Machine, node: ir.Import) -> None:
    chain = _find(m, node.module, [])
    name = node.alias or node.module.partition(".")[0]
    m.write(m.frame.scope.slots, name, chain[-1] if node.alias else chain[0], variable=True)


def run_import_from(m: Machine, node: ir.ImportFrom) -> None:
    names = [name for name, _ in node.names]
    source = (_find_relative(m, node) if node.level else _find(m, node.module, names))[-1]
    for name, alias in node.names:
        if name == "*":
            m.frame.scope.module.star_imports.append(source)
            continue
        lazily = m.library and isinstance(source, Module)
        value = Imported(source, name) if lazily and isinstance(source, Module) else attributes.get(m, source, name)
        m.write(m.frame.scope.slots, alias or name, value, variable=True)


def import_start_of(m: Machine, dotted: str) -> tuple[Value, list[str]]:
    """The project's module that a dotted path starts with and the parts after it, or else the external name."""
    top, *rest = dotted.split(".")
    # A stub imports on behalf of the project's call.
    path = m.importer.top_level(top, rest, m.project.root / m.site.path)
    known = next((module for module in m.modules.values() if module.name == top and module.started), None)
    if path is None and (known is None or not package_folder(known.path) or is_never_vendored(top)):
        m.hooks.import_module(m, External(top))
        return (m.main, rest) if top == "__main__" else (External(dotted), [])
    first = _module_at(m, path, top) if path else known
    assert first
    chain = [one for one in _descend(m, first, rest) if isinstance(one, Module)]
    return chain[-1], rest[len(chain) - 1 :]


def import_file(m: Machine, path: Path) -> None:
    """Imports the packages above it first, as Python does."""
    package = top_package(path)
    above = [folder / "__init__.py" for folder in path.parents if package and folder.is_relative_to(package)]
    for file in (*reversed(above), path):
        _module_at(m, file, m.importer.dotted_name(file))


def with_star_imports(m: Machine, module: Module) -> list[Module]:
    found = [module]
    for one in found:
        _start(m, one)
        found += [source for source in one.star_imports if isinstance(source, Module) and source not in found]
    return found


def lookup(m: Machine, name: str) -> Value:
    scope: Scope | None = m.frame.scope
    while scope:
        if name in scope.slots.values and (scope is m.frame.scope or not scope.is_class):
            value = scope.slots.values[name]
            if type(value) in NARROWED:
                value = narrow(value, m.path)
            return _resolved(m, value) if m.library else value
        scope = scope.parent
    module = m.frame.scope.module
    if lazy_packages.provide(m, module, name):
        return member(m, module, name)
    if name in _BUILTINS:
        return External(f"builtins.{name}")
    found = _from_star_imports(m, module, name, {module})
    if found is not MISSING:
        return found
    outside = [source for source in module.star_imports if isinstance(source, External)]
    return External(f"{outside[-1].name}.{name}") if outside else m.symbol((module, name), name)


def member(m: Machine, module: Module, name: str) -> Value:
    folder = package_folder(module.path)
    path = submodule(folder, name) if folder else None
    _start(m, module)
    lazy_packages.provide(m, module, name)
    if name == "__dict__":
        return dynamic_names.as_table(m, module)
    value = module.slots.values.get(name, MISSING)
    if value is not MISSING and value != Imported(module, name):
        return _resolved(m, narrow(value, m.path))
    if path:
        return _module_at(m, path, f"{module.name}.{name}")
    found = _from_star_imports(m, module, name, {module})
    return m.symbol((module, name), name) if found is MISSING else found


def _resolved(m: Machine, value: Value) -> Value:
    if not m.library:
        return value
    if m.depth > 200:  # two modules import one name from each other
        return Unknown()
    if not isinstance(value, (Imported, Choice)):
        return value
    m.depth += 1
    try:
        return m.each(value, lambda one: member(m, one.module, one.name) if isinstance(one, Imported) else one)
    finally:
        m.depth -= 1


def _from_star_imports(m: Machine, module: Module, name: str, seen: set[Module]) -> Value:
    for source in reversed(module.star_imports):
        if isinstance(source, Module) and source not in seen:
            seen.add(source)
            _start(m, source)
            if name in source.slots.values or lazy_packages.provide(m, source, name):
                return member(m, source, name)
            if (found := _from_star_imports(m, source, name, seen)) is not MISSING:
                return found
    return MISSING


def _find(m: Machine, dotted: str, names: list[str]) -> list[Value]:
    """The modules from the top-level package down to `dotted`."""
    top, *rest = dotted.split(".")
    importing = m.frame.scope.module
    path = m.importer.top_level(top, rest or names, importing.path) if importing.shown else None
    if path is None:
        if importing.shown:
            m.hooks.import_module(m, External(top))
        return [External(top), External(dotted)]
    return _descend(m, _module_at(m, path, top), rest)


def _find_relative(m: Machine, node: ir.ImportFrom) -> list[Value]:
    importing = m.frame.scope.module
    folder = importing.path.parents[min(node.level, len(importing.path.parents)) - 1]
    path = submodule(folder.parent, folder.name) or folder
    package = _module_at(m, path, m.importer.dotted_name(path) if path.name == "__init__.py" else folder.name)
    return _descend(m, package, node.module.split(".") if node.module else [])


def _descend(m: Machine, module: Module, parts: list[str]) -> list[Value]:
    chain: list[Value] = [module]
    for depth, part in enumerate(parts):
        folder = package_folder(module.path)
        path = submodule(folder, part) if folder else None
        if path is None:
            return [*chain, External(".".join([module.name, *parts[depth:]]))]
        module = _module_at(m, path, f"{module.name}.{part}")
        chain.append(module)
    return chain


def _module_at(m: Machine, path: Path, name: str) -> Module:
    if path not in m.modules:
        m.modules[path] = Module(name, path, m.project.relative(path))
    if not m.library:
        _start(m, m.modules[path])
    return m.modules[path]


def _start(m: Machine, module: Module) -> None:
    if not module.started:
        set_name(module, module.name)
        with m.inside("import", module.name):
            m.hooks.import_module(m, module)


def set_name(module: Module, name: str) -> None:
    package = module.name if package_folder(module.path) else module.name.rpartition(".")[0]
    names = {"__name__": name, "__package__": package, "__file__": str(module.path)}
    module.slots.values.update((key, Const(value)) for key, value in names.items())


_BUILTINS = frozenset(dir(builtins)) | {"exit", "quit"}
