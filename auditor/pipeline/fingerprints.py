"""Gives each finding a name that survives moved lines, reformatting and renamed files.

A fingerprint is made of the rule, the scope and the code. Only findings that share all three are told apart by more,
and then each of them is, so that which keeps the short name never depends on their order.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from auditor.masking.audits import masked_subject
from auditor.masking.secrets import masked
from auditor.model.finding import Finding
from auditor.review.sightings import Sighting
from auditor.sources.files.kinds import kind_of
from auditor.sources.files.reading import is_file
from auditor.sources.lines import read_lines
from auditor.sources.python import ir
from auditor.sources.python.outline import Outline, Site, digest
from auditor.sources.python.store import ModuleStore


class Sites:
    """Where the findings of one tree are."""

    def __init__(self, root: Path, store: ModuleStore) -> None:
        self._root = root
        self._store = store
        self._outlines: dict[str, Outline | None] = {}

    def outline(self, path: str) -> Outline | None:
        if path not in self._outlines:
            module = self._store.load(self._root / path) if path and kind_of(Path(path)) in ("code", None) else None
            self._outlines[path] = Outline(module) if isinstance(module, ir.Module) else None
        return self._outlines[path]

    def of(self, finding: Finding) -> Site:
        outline = self.outline(finding.path)
        if outline and (site := outline.site((finding.line, finding.column, finding.end_line, finding.end_column))):
            return site
        lines = read_lines(self._root / finding.path)[finding.line - 1 : finding.end_line] if finding.path else []
        return Site("", digest("".join("".join(lines).split())))

    def is_gone(self, old: Sighting) -> bool:
        """Whether the file or the function that held a finding no longer exists."""
        if not is_file(self._root / old.path):
            return True
        outline = self.outline(old.path)
        return outline is not None and old.scope not in outline.scopes

    def sightings(self, findings: Sequence[Finding]) -> list[Sighting]:
        """In the order of `findings`, with their fingerprints."""
        unnamed = [self._sighting(finding) for finding in findings]
        sharing = Counter(name for one in unnamed for name in names_for(one))
        taken: set[str] = set()
        named = {}
        for index in sorted(range(len(findings)), key=lambda index: findings[index].location):
            names = names_for(unnamed[index])
            name = first_free([name for name in names if sharing[name] == 1] or [digest(names[-1], 0)], taken)
            named[index] = replace(unnamed[index], fingerprint=name)
        return [named[index] for index in range(len(findings))]

    def _sighting(self, finding: Finding) -> Sighting:
        site = self.of(finding)
        return Sighting(
            path=finding.path,
            scope=site.scope,
            rule=finding.rule,
            severity=finding.severity,
            fingerprint="",
            # The same before and after the audit is masked.
            code=digest(site.code, masked_subject(finding.subject, masked) if finding.subject else ""),
            context=site.context,
            after=site.after,
        )


def names_for(one: Sighting) -> list[str]:
    """The fingerprints that a finding can have, from the most durable to the most specific."""
    parts = (one.rule, one.scope, one.code, one.path, one.context, one.after)
    return [digest(*parts[:length]) for length in range(3, len(parts) + 1)]


def first_free(names: Sequence[str], taken: set[str]) -> str:
    """Takes the first of `names` that is free, else a numbered form of the last."""
    name = next(name for name in _then_numbered(names) if name not in taken)
    taken.add(name)
    return name


def _then_numbered(names: Sequence[str]) -> Iterator[str]:
    yield from names
    number = 0
    while True:
        number += 1
        yield digest(names[-1], number)
