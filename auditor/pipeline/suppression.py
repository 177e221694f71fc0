"""Applies `# audit: ignore[rule]` comments."""

from pathlib import Path

from auditor.model.audit import Audit
from auditor.model.finding import Finding
from auditor.sources.python import ir
from auditor.sources.python.store import ModuleStore, default_cache_dir


def apply_suppressions(audit: Audit, root: Path, store: ModuleStore | None = None) -> None:
    """Drops the findings that a comment silences, and counts them."""
    if store is None:
        with ModuleStore(default_cache_dir()) as own:
            return apply_suppressions(audit, root, own)
    kept = [finding for finding in audit.findings if not _is_silenced(finding, root, store)]
    audit.suppressed += len(audit.findings) - len(kept)
    audit.findings = kept
    return None


def _is_silenced(finding: Finding, root: Path, store: ModuleStore) -> bool:
    module = store.load(root / finding.path) if finding.path else None
    return isinstance(module, ir.Module) and any(
        finding.rule in comment.rules and comment.first_line <= finding.line <= comment.last_line
        for comment in module.suppressions
    )
