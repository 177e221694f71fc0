"""The Python API, and the only place where the stages meet.

Every command imports this package, so each name is loaded when it is first used.
"""

# Importing `typing` for this would cost more than the rest of the file.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from auditor.model.audit import Audit
    from auditor.model.errors import UsageError
    from auditor.model.estimate import Estimate
    from auditor.model.finding import Finding
    from auditor.model.run import Run
    from auditor.model.schema import json_schema
    from auditor.pipeline.dry_running import dryrun
    from auditor.pipeline.estimating import estimate
    from auditor.pipeline.fixing import FixResult, fix
    from auditor.pipeline.scanning import scan
    from auditor.report import render
    from auditor.sources.saved_audit import load_audit

__all__ = [
    "Audit", "Estimate", "Finding", "FixResult", "Run", "UsageError",
    "dryrun", "estimate", "fix", "json_schema", "load_audit", "render", "scan",
]  # fmt: skip

_HOMES = {
    "Audit": "auditor.model.audit",
    "Estimate": "auditor.model.estimate",
    "Finding": "auditor.model.finding",
    "FixResult": "auditor.pipeline.fixing",
    "Run": "auditor.model.run",
    "UsageError": "auditor.model.errors",
    "dryrun": "auditor.pipeline.dry_running",
    "estimate": "auditor.pipeline.estimating",
    "fix": "auditor.pipeline.fixing",
    "json_schema": "auditor.model.schema",
    "load_audit": "auditor.sources.saved_audit",
    "render": "auditor.report",
    "scan": "auditor.pipeline.scanning",
}

# A type checker that saw `__getattr__` would accept a misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
