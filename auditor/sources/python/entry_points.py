"""Tells a script from a module that is only imported."""

from pathlib import Path

from auditor.sources.python import ir
from auditor.sources.python.walking import is_main_guard, last_name

_NEVER_JOBS = frozenset({"__init__.py", "setup.py", "conftest.py", "conf.py"})
# Modules make calls like these too, to set themselves up.
_HOUSEKEEPING = (
    "register", "warn", "filterwarnings", "simplefilter", "basicConfig", "setLevel", "append", "insert", "add",
)  # fmt: skip


def has_main_guard(module: ir.Module) -> bool:
    return any(map(is_main_guard, module.body))


def is_entry_point(path: Path, module: ir.Module) -> bool:
    if has_main_guard(module) or path.name == "__main__.py" or path.suffix == ".ipynb":
        return True
    return path.name not in _NEVER_JOBS and _does_work(module.body)


def _does_work(body: list[ir.Stmt]) -> bool:
    for statement in body:
        if isinstance(statement, ir.For | ir.While | ir.With):
            return True
        if isinstance(statement, ir.Evaluate) and isinstance(statement.value, ir.Call):
            if not last_name(statement.value.callee).lstrip("_").startswith(_HOUSEKEEPING):
                return True
        elif isinstance(statement, ir.If | ir.Try) and _does_work(statement.body):
            return True
    return False
