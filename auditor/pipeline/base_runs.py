"""Runs jobs as they were at a merge base. Nothing else can tell whether a fault that only a run shows is new."""

import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from auditor.model.audit import Audit
from auditor.model.errors import UsageError
from auditor.model.finding import Finding
from auditor.pipeline.fingerprints import Sites
from auditor.pipeline.suppression import apply_suppressions
from auditor.pipeline.trials import on_copies
from auditor.report.summary import failed_runs
from auditor.review.changes import export
from auditor.review.sightings import Sighting
from auditor.sources.files.reading import read_bytes
from auditor.sources.python.store import ModuleStore, default_cache_dir

_UNKNOWN = "What only a run found may not be new, since at the merge base"


def sightings_at(
    commit: str, root: Path, names: Iterable[str | None], run: Callable[[str | None], Audit], gaps: list[str]
) -> list[Sighting]:
    """What only the runs found there. Adds to `gaps` for a job that did not get through.

    The jobs run in the work tree, on copies of the files that differ, so they find their data and installed packages.
    """
    with tempfile.TemporaryDirectory(prefix="audit-base-") as scratch:
        tree = Path(scratch, root.name)
        changed = _export_changed(root, commit, tree)
        found: dict[tuple[object, ...], Finding] = {}
        for name in names:
            try:
                with on_copies(changed):
                    audit = run(name)
            except UsageError as error:
                gaps.append(f"{_UNKNOWN} {error}.")
                continue
            gaps += (f"{_UNKNOWN} {failure.rstrip('.')}." for failure in failed_runs(audit))
            found = {each.fault: each for each in audit.findings if each.origin == "run"} | found
        base = Audit(findings=list(found.values()))
        with ModuleStore(default_cache_dir()) as store:
            apply_suppressions(base, tree, store)
            return Sites(tree, store).sightings(base.findings)


def _export_changed(root: Path, commit: str, tree: Path) -> dict[str, bytes]:
    """Writes the commit to `tree`, and gives its content of each file that has changed or gone since."""
    try:
        contents = ((root / file.relative_to(tree), file.read_bytes()) for file in export(root, commit, tree))
        return {os.path.realpath(file): old for file, old in contents if read_bytes(file, len(old)) != old}
    except OSError as error:
        raise UsageError(f"cannot make a temporary copy of the merge base: {error.strerror or error}") from None
