"""Reduces an audit to what is new against a baseline, a merge base or both."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from auditor.model.audit import Audit
from auditor.model.errors import UsageError
from auditor.model.finding import SEVERITY_ORDER, Related
from auditor.pipeline.checking import Checker
from auditor.pipeline.fingerprints import Sites, first_free, names_for
from auditor.pipeline.repeats import merged
from auditor.pipeline.seniority import Seniority
from auditor.pipeline.suppression import apply_suppressions, unused_suppressions
from auditor.pipeline.surveying import Survey
from auditor.review.changes import export
from auditor.review.sightings import Sighting, pair
from auditor.sources.files.reading import is_file, read_bytes
from auditor.sources.project import Project
from auditor.sources.settings import load_settings
from auditor.sources.versions.resolving import parse_assumptions


class Comparison:
    def __init__(self, audit: Audit, survey: Survey) -> None:
        self._audit = audit
        self._survey = survey
        self._root = survey.checker.project.root
        self._sites = Sites(self._root, survey.checker.store)
        self._now = self._sites.sightings(audit.findings)
        self._phrases: list[str] = []
        # These three go by index in `_now`.
        self._known: set[int] = set()
        self._inherited: dict[int, str] = {}
        self._preferred: dict[int, list[str]] = {}
        # A new finding is never given the fingerprint of an earlier one.
        self._reserved: set[str] = set()

    def with_sightings(self, before: Sequence[Sighting], phrase: str) -> None:
        self._phrases.insert(0, phrase)
        self._reserved |= {name for old in before for name in (old.fingerprint, names_for(old)[0])}
        for index, earlier in pair(self._now, before, self._sites.is_gone).items():
            old = before[earlier]
            if old.fingerprint not in self._inherited.values():
                self._inherited.setdefault(index, old.fingerprint)
            # The baselines of 0.1.0 hold some faults of training code that no job calls as notes.
            is_only_rated_otherwise = "caller-implied" in self._audit.findings[index].doubts
            is_worse = SEVERITY_ORDER.index(self._now[index].severity) < SEVERITY_ORDER.index(old.severity)
            if is_only_rated_otherwise or not is_worse:
                self._known.add(index)

    def with_commit(self, commit: str, phrase: str, assume: Sequence[str], *, suppress: bool) -> None:
        if len(self._known) == len(self._now) and not self._audit.unused_suppressions:
            self.with_sightings([], phrase)
            return
        try:
            with tempfile.TemporaryDirectory(prefix="audit-base-") as scratch:
                # Imports and launch commands may mention the root's own name.
                tree = Path(scratch, "tree", self._root.name)
                files = export(self._root, commit, tree)
                self.with_sightings(self._scan_base(tree, files, assume, suppress=suppress), phrase)
                self._rank_by_seniority(commit, Path(scratch))
        except OSError as error:
            raise UsageError(f"cannot make a temporary copy of {phrase}: {error.strerror or error}") from None

    def keep_new(self, *, merge: bool) -> None:
        audit = self._audit
        taken = self._reserved.copy()
        for index, (finding, one) in enumerate(zip(audit.findings, self._now, strict=True)):
            names = self._preferred.get(index) or [one.fingerprint, *names_for(one)[1:]]
            finding.fingerprint = self._inherited.get(index) or first_free(names, taken)
        audit.compared_with = " and ".join(self._phrases)
        audit.known = sorted(audit.findings[index].fingerprint for index in self._known)
        audit.findings = [finding for index, finding in enumerate(audit.findings) if index not in self._known]
        if merge:
            audit.findings = merged(audit.findings, self._sites)

    def updated(self, accepted: Sequence[Sighting]) -> list[Sighting]:
        """Today's findings, and the accepted ones about which this scan can say nothing."""
        pairs = pair(self._now, accepted, self._sites.is_gone)
        seen = set(pairs.values())
        entries = [old for index, old in enumerate(accepted) if index not in seen and not self._is_fixed(old)]
        taken = {old.fingerprint for old in accepted}
        for index, one in enumerate(self._now):
            if index in pairs:
                old = accepted[pairs[index]]
                # A job outside the scan may be what made it severe.
                severity = one.severity if self._survey.settles(self._root / one.path) else old.severity
                severity = min(severity, one.severity, key=SEVERITY_ORDER.index)
                entries.append(replace(one, fingerprint=old.fingerprint, severity=severity))
            else:
                entries.append(replace(one, fingerprint=first_free([one.fingerprint, *names_for(one)[1:]], taken)))
        return entries

    def _is_fixed(self, unseen: Sighting) -> bool:
        if not any(rule.id == unseen.rule and rule.check for rule in self._survey.checker.rules):
            return False
        file = self._root / unseen.path
        if os.path.lexists(file):
            return self._survey.settles(file)
        return any(file.is_relative_to(path) for path in self._named())

    def _named(self) -> list[Path]:
        return self._survey.named or [Path.cwd() if Path.cwd().is_relative_to(self._root) else self._root]

    def _scan_base(self, tree: Path, files: list[Path], assume: Sequence[str], *, suppress: bool) -> list[Sighting]:
        """The base has its own settings and pins, but today's rules, so that enabling one makes nothing new."""
        try:
            settings = load_settings(tree)
            project = Project(tree, settings)
            parse_assumptions(settings.assume)
        except UsageError as error:
            reason = str(error).replace(f"{tree}{os.sep}", "")
            self._audit.gaps.append(f"Nothing is known of the merge base, so its findings count as new: {reason}.")
            return []
        paths = self._paths_in_base(tree, files)
        if not paths:
            return []
        today = self._survey.checker
        checker = Checker(project, today.store, today.rules, (*settings.assume, *assume), today.workers)
        progress = self._survey.on_progress
        survey = Survey(checker, paths, lambda stage, done, total: progress(f"{stage} (merge base)", done, total))
        base = survey.run()
        if suppress:
            self._forget_unused(unused_suppressions(base.findings, survey))
            apply_suppressions(base, tree, checker.store)
        with_findings = {one.path for one in self._now}
        self._audit.gaps += [
            f"The findings in {skipped.path} count as new, as it could not be read at the merge base: {skipped.reason}."
            for skipped in base.files.skipped
            if skipped.path in with_findings
        ]
        base.findings.sort(key=lambda finding: finding.location)
        return Sites(tree, checker.store).sightings(base.findings)

    def _paths_in_base(self, tree: Path, files: list[Path]) -> list[Path]:
        """What was named, the files that have findings now, and the files that their code may have come from."""
        named = [tree / path.relative_to(self._root) for path in self._named() if path.is_relative_to(self._root)]
        if any(self._root.is_relative_to(path) for path in self._named()):
            named = [tree]
        flagged = [tree / one.path for one in self._now if ".." not in Path(one.path).parts]
        return list(
            dict.fromkeys([*filter(os.path.lexists, named), *filter(is_file, flagged), *self._origins(tree, files)])
        )

    def _origins(self, tree: Path, files: list[Path]) -> Iterator[Path]:
        """The files of the base that have changed since, and that held the code of one of today's findings."""
        sites = {self._sites.of(finding) for finding in self._audit.findings}
        base = Sites(tree, self._survey.checker.store)
        for file in files:
            path = file.relative_to(tree).as_posix()
            content = read_bytes(file) if file.suffix == ".py" else None
            if not isinstance(content, bytes) or content == read_bytes(self._root / path):
                continue
            mentioned = [site for site in sites if site.word.encode() in content]
            if mentioned and (outline := base.outline(path)) and any(map(outline.contexts_of, mentioned)):
                yield file

    def _forget_unused(self, before: list[Related]) -> None:
        remaining = Counter((old.path, old.message) for old in before)
        new = []
        for comment in self._audit.unused_suppressions:
            remaining[comment.path, comment.message] -= 1
            if remaining[comment.path, comment.message] < 0:
                new.append(comment)
        self._audit.unused_suppressions = new

    def _rank_by_seniority(self, commit: str, scratch: Path) -> None:
        new = [index for index in range(len(self._now)) if index not in self._inherited]
        if not new:
            return
        seniority = Seniority(self._root, commit, scratch, self._survey.checker.store)
        short = [names_for(one)[0] for one in self._now]
        for index in new:
            alike = [twin for twin, name in zip(self._now, short, strict=True) if name == short[index]]
            site = self._sites.of(self._audit.findings[index])
            self._preferred[index] = seniority.names(self._now[index], site, alike)
