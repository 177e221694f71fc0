"""Names of a package that are imported only when they are first used.

Some packages do that themselves. In a large project the scan does it too, or it would read all of it for each script.
"""

from msgspec.structs import replace

from auditor.analysis.domain.values import Module, Scope
from auditor.analysis.interpreter.python import modules
from auditor.analysis.interpreter.python.machine import Frame, Machine
from auditor.frameworks.conventions import ACTS_ON_IMPORT
from auditor.sources.files.reading import read_text
from auditor.sources.python import ir
from auditor.sources.python.walking import walk

EAGER_MODULES = 60


class _Promised(dict[tuple[Module, str], ir.ImportFrom]):
    """The import that each name is waiting for."""


def declare(m: Machine, node: ir.If) -> bool:
    """Whether this is the `if TYPE_CHECKING` of such a package. If so, neither of its branches is to run."""
    scope = m.frame.scope
    if scope.definition or scope.module.path.name != "__init__.py" or not node.orelse:
        return False
    if not _mentions([node.test], "TYPE_CHECKING") or not _mentions(node.orelse, "modules"):
        return False
    for statement in walk(node.body):
        if isinstance(statement, ir.ImportFrom):
            _promise(m, statement)
    return True


def defer(m: Machine, node: ir.ImportFrom) -> bool:
    """Whether this only hands on names of a module beside the `__init__.py`, and can wait."""
    scope = m.frame.scope
    if len(m.modules) <= EAGER_MODULES or m.library or scope.definition or scope.module.path.name != "__init__.py":
        return False
    file = scope.module.path.with_name(f"{node.module}.py")
    if node.level != 1 or node.names[0][0] == "*" or file in m.modules:
        return False
    text = read_text(file)
    if not text or ACTS_ON_IMPORT.search(text):
        return False
    _promise(m, node)
    return True


def _promise(m: Machine, node: ir.ImportFrom) -> None:
    for name, alias in node.names:
        m.state(_Promised)[m.frame.scope.module, alias or name] = replace(node, names=[(name, alias)])


def promised_by(m: Machine, module: Module) -> list[str]:
    return [name for owner, name in m.state(_Promised) if owner is module]


def provide(m: Machine, module: Module, name: str) -> bool:
    """Imports the name, if it was waiting."""
    if statement := m.state(_Promised).pop((module, name), None):
        frame, m.frame = m.frame, Frame(Scope(module.slots, module), m.path)
        try:
            modules.run_import_from(m, statement)
        finally:
            m.frame = frame
    return statement is not None


def _mentions(nodes: list[ir.Expr] | list[ir.Stmt], name: str) -> bool:
    return any(isinstance(node, (ir.Name, ir.Attribute)) and node.name == name for node in walk(nodes))
