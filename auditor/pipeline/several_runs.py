"""Makes one audit of a scan and the dry runs of several jobs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from auditor.model.audit import Audit
from auditor.model.errors import UsageError
from auditor.model.finding import SEVERITY_ORDER, Evidence, Finding
from auditor.pipeline.assembly import embed
from auditor.pipeline.base_runs import sightings_at
from auditor.pipeline.fingerprints import Sites, first_free, names_for
from auditor.pipeline.repeats import merged
from auditor.pipeline.scanning import scan
from auditor.pipeline.suppression import apply_suppressions
from auditor.report.summary import VERDICT_ORDER
from auditor.report.wording import capitalised
from auditor.review.baseline import read_baseline
from auditor.review.changes import merge_base
from auditor.review.sightings import Sighting, pair
from auditor.sources.python.store import ModuleStore, default_cache_dir

_NOT_RUN = Evidence("No job that was run uses this code.")


class SeveralRuns:
    """`jobs` has the function that runs each, by its name. It gives every place of a fault, the silenced ones too."""

    def __init__(self, root: Path, jobs: Mapping[str | None, Callable[[], Audit]]) -> None:
        self._root = root
        self._jobs = jobs
        self._is_interrupted = False

    def audit(self, paths: Sequence[Path | str], *, diff: str | None, baseline: Path | str | None) -> Audit:
        """The scan is of the jobs and of `paths`."""
        base = None if diff is None else merge_base(self._root, diff)
        if baseline is not None:
            # So that a damaged one does not cost the runs.
            read_baseline(Path(baseline))
        ran, refused = self._run_all()
        paths = [*paths, *(self._root / path for each in ran if each.scope for path in each.scope.paths)]
        audit = scan(paths, root=self._root, merge=False, diff=diff, baseline=baseline)
        _add_runs(audit, ran, refused)

        judged = _strongest(finding for each in ran for finding in each.findings)
        audit.findings = [_with_verdict(finding, judged.get(finding.fault)) for finding in audit.findings]
        predicted = {each.fault for each in scan(paths, root=self._root, suppress=False, merge=False).findings}
        observed = Audit(findings=[finding for fault, finding in judged.items() if fault not in predicted])
        with ModuleStore(default_cache_dir()) as store:
            apply_suppressions(observed, self._root, store)
        audit.suppressed += observed.suppressed
        names = dict.fromkeys(finding.job for finding in observed.findings)
        before = sightings_at(base, self._root, names, self._run, audit.gaps) if base and names else []
        with ModuleStore(default_cache_dir()) as store:
            sites = Sites(self._root, store)
            _add_what_is_new(audit, observed.findings, before, sites)
            audit.findings.sort(key=lambda each: (SEVERITY_ORDER.index(each.severity), each.location, each.rule))
            audit.findings = merged(audit.findings, sites)
        return embed(audit, self._root)

    def _run_all(self) -> tuple[list[Audit], dict[str | None, UsageError]]:
        """A job that cannot be started does not keep the others from running."""
        ran, refused = [], {}
        for name in self._jobs:
            try:
                ran.append(self._run(name))
            except UsageError as error:
                refused[name] = error
        if not ran:
            raise next(iter(refused.values()))
        return ran, refused

    def _run(self, name: str | None) -> Audit:
        if self._is_interrupted:
            raise UsageError(f"an interrupt came before {f'the job `{name}`' if name else 'the job'} could start")
        audit = self._jobs[name]()
        self._is_interrupted = any(run.stopped_by == "interrupt" for run in audit.all_runs)
        return audit


def _add_runs(audit: Audit, ran: list[Audit], refused: Mapping[str | None, UsageError]) -> None:
    runs = [run for each in ran for run in each.all_runs]
    audit.command = "dryrun"
    audit.runs = runs if len(runs) > 1 else []
    # A program that reads only `run` must not miss a failure.
    audit.run = min(runs, key=lambda run: (run.outcome == "completed", not audit.missed_training(run)))
    gaps = [f"{capitalised(str(error))}." for error in refused.values()]
    audit.gaps = list(dict.fromkeys([*gaps, *audit.gaps, *(gap for each in ran for gap in each.gaps)]))
    audit.unfinished += filter(None, refused)


def _strongest(findings: Iterable[Finding]) -> dict[tuple[object, ...], Finding]:
    def strength(finding: Finding) -> tuple[int, int]:
        return VERDICT_ORDER.index(finding.verdict or "not-exercised"), SEVERITY_ORDER.index(finding.severity)

    strongest: dict[tuple[object, ...], Finding] = {}
    for finding in sorted(findings, key=strength):
        strongest.setdefault(finding.fault, finding)
    return strongest


def _with_verdict(scanned: Finding, judged: Finding | None) -> Finding:
    """The scan's account holds for every job, so a job's own replaces it only if the run has shown it to be true."""
    if judged is None:
        return replace(scanned, verdict="not-exercised", evidence=[_NOT_RUN])
    is_as_severe = SEVERITY_ORDER.index(judged.severity) <= SEVERITY_ORDER.index(scanned.severity)
    if judged.verdict == "confirmed" and is_as_severe:
        return replace(judged, fingerprint=scanned.fingerprint, patch=scanned.patch)
    return replace(scanned, verdict=judged.verdict, evidence=judged.evidence, job=judged.job)


def _add_what_is_new(audit: Audit, observed: list[Finding], before: list[Sighting], sites: Sites) -> None:
    now = sites.sightings(observed)
    known = pair(now, before, sites.is_gone)
    taken = {*audit.known, *(finding.fingerprint for finding in audit.findings)}
    for index, (finding, one) in enumerate(zip(observed, now, strict=True)):
        finding.fingerprint = first_free([one.fingerprint, *names_for(one)[1:]], taken)
        old = before[known[index]] if index in known else None
        if old and SEVERITY_ORDER.index(old.severity) <= SEVERITY_ORDER.index(one.severity):
            audit.known.append(finding.fingerprint)
        else:
            audit.findings.append(finding)
    audit.known.sort()
