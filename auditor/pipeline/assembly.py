"""Makes an audit self-contained: fingerprints, rule texts, source excerpts and the commit."""

import hashlib
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path

from auditor.model.audit import Audit, Excerpt
from auditor.model.finding import SEVERITY_ORDER, Edit, Finding, Location, Related
from auditor.rule.registry import all_rules
from auditor.sources.text import read_lines

CONTEXT_LINES = 3
LONGEST_EXCERPT = 30

LinesOf = Callable[[str], list[str]]


def complete(audit: Audit, root: Path) -> Audit:
    """Sort the findings and embed what reports need. Call it again after adding findings."""

    @cache
    def lines_of(path: str) -> list[str]:
        return read_lines(root / path) if path else []

    audit.findings.sort(key=lambda finding: (finding.location, finding.rule))
    _fingerprint(audit.findings, lines_of)
    audit.findings.sort(key=lambda finding: SEVERITY_ORDER.index(finding.severity))
    audit.rules = {finding.rule: all_rules()[finding.rule].text for finding in audit.findings}
    audit.excerpts = _excerpts(audit.findings, lines_of)
    audit.project = root.name
    audit.commit = _commit(root)
    return audit


def _fingerprint(findings: list[Finding], lines_of: LinesOf) -> None:
    """Line numbers, spacing and the call chain are left out, so that unrelated edits keep a fingerprint."""
    seen: Counter[str] = Counter()
    for finding in findings:
        code = "".join("".join(lines_of(finding.path)[finding.line - 1 : finding.end_line]).split())
        identity = "\0".join((finding.rule, finding.path, finding.subject or "", code))
        seen[identity] += 1
        digest = hashlib.sha256(f"{identity}\0{seen[identity]}".encode(errors="backslashreplace"))
        finding.fingerprint = digest.hexdigest()[:16]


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
