"""Makes an audit self-contained: fingerprints, rule texts, source excerpts and the commit. And masks it."""

import os
import subprocess
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from auditor.masking.audits import mask_audit
from auditor.masking.secrets import Secrets
from auditor.model.audit import Audit, Excerpt
from auditor.model.finding import SEVERITY_ORDER, CellLine, Edit, Finding, Location, Related
from auditor.model.job import Job
from auditor.pipeline.fingerprints import Sites
from auditor.pipeline.project_secrets import texts_with_secrets
from auditor.pipeline.repeats import merged
from auditor.rule.registry import all_rules
from auditor.sources.files.reading import relative_name
from auditor.sources.lines import read_lines
from auditor.sources.python import notebooks
from auditor.sources.python.store import ModuleStore, default_cache_dir

CONTEXT_LINES = 3
LONGEST_EXCERPT = 30

LinesOf = Callable[[str], list[str]]


def complete(
    audit: Audit,
    root: Path,
    store: ModuleStore | None = None,
    *,
    variables: Mapping[str, str] | None = None,
    merge: bool = False,
) -> Audit:
    """Sort the findings, embed what reports need and mask secrets. Call it again after adding anything.

    `variables` are those that the job was given beside our own. With `merge`, repeats become one finding, and nothing
    may be added afterwards.
    """
    if store is None:
        with ModuleStore(default_cache_dir()) as own:
            return complete(audit, root, own, variables=variables, merge=merge)
    audit.findings.sort(key=lambda finding: (finding.location, finding.rule))
    sites = Sites(root, store)
    for finding, sighting in zip(audit.findings, sites.sightings(audit.findings), strict=True):
        finding.fingerprint = sighting.fingerprint
    audit.findings.sort(key=lambda finding: SEVERITY_ORDER.index(finding.severity))
    if merge:
        audit.findings = merged(audit.findings, sites)
    audit.project = root.name
    audit.commit = _commit(root)
    audit.folder = None if audit.command == "gpus" else _folder(root)
    return embed(audit, root, variables)


def embed(audit: Audit, root: Path, variables: Mapping[str, str] | None = None) -> Audit:
    """Gives the audit the rule texts and the excerpts of its findings, and no others. Then masks it."""

    @cache
    def lines_of(path: str) -> list[str]:
        return read_lines(root / path) if path else []

    audit.rules = {finding.rule: all_rules()[finding.rule].text for finding in audit.findings}
    audit.excerpts = _excerpts(audit.findings, lines_of)
    _place_in_cells(audit, root)
    return mask_audit(audit, Secrets(variables or {}), texts_with_secrets(audit, root))


def _place_in_cells(audit: Audit, root: Path) -> None:
    places: list[Excerpt | Job | Related] = [*audit.excerpts, *audit.jobs, *audit.unused_suppressions]
    paths = sorted({place.path for place in places if place.path.endswith(notebooks.SUFFIX)})
    read = ((path, notebooks.read_notebook(root / path)) for path in paths)
    audit.notebooks = {path: list(one.cells) for path, one in read if isinstance(one, notebooks.Notebook)}
    for finding in audit.findings:
        if cell := audit.cell_at(finding.path, finding.line):
            finding.cell = CellLine(cell.number, finding.line - cell.first_line + 1)
        # An edit is made for the code, and the file holds that as JSON.
        if finding.patch and any(edit.path in audit.notebooks for edit in finding.patch.edits):
            finding.patch = None


def _excerpts(findings: list[Finding], lines_of: LinesOf) -> list[Excerpt]:
    wanted: defaultdict[str, set[int]] = defaultdict(set)
    for finding in findings:
        places: list[Location | Related | Edit] = [finding.location, *finding.related]
        for at in (*places, *(finding.patch.edits if finding.patch else ())):
            last = min(at.end_line, at.line + LONGEST_EXCERPT) + CONTEXT_LINES
            wanted[at.path].update(range(max(1, at.line - CONTEXT_LINES), min(last, len(lines_of(at.path))) + 1))
    excerpts: list[Excerpt] = []
    for path, numbers in sorted(wanted.items()):
        for number in sorted(numbers):
            if number - 1 not in numbers:
                excerpts.append(Excerpt(path, number, []))
            excerpts[-1].lines.append(lines_of(path)[number - 1])
    return excerpts


def _folder(root: Path) -> str | None:
    """Not asked of git, which refuses a checkout of another owner, as in many CI containers."""
    real = root.resolve()
    top = next((folder for folder in (real, *real.parents) if os.path.lexists(folder / ".git")), None)
    if top is None:
        return None
    return "" if top == real else relative_name(real, top)


def _commit(root: Path) -> str | None:
    try:
        done = subprocess.run(
            ["git", "-C", str(root), "rev-parse", "--verify", "--quiet", "HEAD"],
            capture_output=True,
            text=True,
            timeout=10,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() or None
