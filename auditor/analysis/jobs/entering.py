"""How a job's file is entered: as a script, as a module of its package, or through a command of the project."""

from msgspec.structs import replace

from auditor.analysis.domain.choices import either
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import Arguments, Value
from auditor.analysis.interpreter.python import attributes, calls
from auditor.analysis.interpreter.python.machine import Machine
from auditor.model.job import Job
from auditor.sources.python import ir
from auditor.sources.python.console_scripts import console_scripts
from auditor.sources.python.entry_points import has_main_guard
from auditor.sources.python.packages import top_package
from auditor.sources.python.walking import walk


def call_commands(m: Machine) -> None:
    """As the main guard of an installed command does. A script has started its own work."""
    if not _is_script(m):
        m.site = Site(m.main.shown, ir.Opaque((1, 1, 1, 1)))
        with m.inside("main"):
            calls.call(m, either(_function(m, name) for name in _commands(m).values()), Arguments())


def with_entry(m: Machine, job: Job) -> Job:
    return replace(job, commands=list(_commands(m)), is_script=_is_script(m), module=_module(m))


def _commands(m: Machine) -> dict[str, str]:
    """The function of each command that leads into the job's file."""
    return {name: one.function for name, one in console_scripts(m.project.root).items() if one.file == m.main.path}


def _function(m: Machine, dotted: str) -> Value:
    value: Value = m.main
    for name in dotted.split("."):
        value = attributes.get(m, value, name)
    return value


def _is_script(m: Machine) -> bool:
    module = m.store.load(m.main.path)
    return not _commands(m) or not isinstance(module, ir.Module) or has_main_guard(module)


def _module(m: Machine) -> str | None:
    """Its dotted name, if it has a relative import with no way round."""
    module, file = m.store.load(m.main.path), m.main.path
    nodes = list(walk(module.body if isinstance(module, ir.Module) else []))
    imports = [node for node in nodes if isinstance(node, ir.ImportFrom) and node.level]
    tried = {id(one) for node in nodes if isinstance(node, ir.Try) and node.handlers for one in node.body}
    if not (level := max((node.level for node in imports if id(node) not in tried), default=0)):
        return None
    package = top_package(file)
    depth = max(level, len(file.parts) - len(package.parts) if package else 0)
    return ".".join((*file.parts[1:-1][-depth:], file.stem)).removesuffix(".__main__")
