"""`scan`: from paths to an audit, without running the user's code."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from auditor.analysis.entry_points import has_main_guard, is_entry_point
from auditor.analysis.imports import forget_listings
from auditor.model.audit import Audit, Files, Skipped
from auditor.model.finding import CONFIDENCE_ORDER, SEVERITY_ORDER, Finding, Location
from auditor.pipeline.assembly import complete
from auditor.pipeline.checking import Checked, Checker
from auditor.pipeline.suppression import apply_suppressions
from auditor.rule.registry import choose_rules
from auditor.sources.files import Unreadable, absolute
from auditor.sources.launches import find_launches
from auditor.sources.project import Project, find_root
from auditor.sources.python import ir
from auditor.sources.python.store import ModuleStore, default_cache_dir
from auditor.sources.settings import load_settings
from auditor.sources.versions import parse_assumptions

__all__ = ["apply_suppressions", "scan"]

# Called with a stage's name, the items done and their total.
Progress = Callable[[str, int, int], None]

MOST_CALLERS = 12


def scan(
    paths: Iterable[Path | str] = (),
    *,
    root: Path | str | None = None,
    select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    assume: Iterable[str] = (),
    jobs: int | None = None,
    cache: bool = True,
    on_progress: Progress | None = None,
) -> Audit:
    """`select` replaces that of the settings; `ignore` and `assume` add to theirs. Raises `UsageError`."""
    named = [absolute(Path(path)) for path in paths]
    folder = find_root(named, None if root is None else Path(root))
    settings = load_settings(folder)
    project = Project(folder, settings)
    rules = choose_rules(tuple(select) or settings.select, (*settings.ignore, *ignore))
    assumed = (*settings.assume, *assume)
    parse_assumptions(assumed)
    workers = jobs or min(os.cpu_count() or 1, 8)
    forget_listings()
    with ModuleStore(
        default_cache_dir() if cache else None, max_file_bytes=settings.max_file_bytes, workers=workers
    ) as store:
        checker = Checker(project, store, rules, assumed, workers)
        audit = _Scan(checker, named, on_progress or (lambda stage, done, total: None)).run()
        apply_suppressions(audit, folder, store)
    return complete(audit, folder)


class _Scan:
    """First the jobs among the named files, then jobs elsewhere that use them, then the code that no job reached."""

    def __init__(self, checker: Checker, named: list[Path], on_progress: Progress) -> None:
        self._checker = checker
        self._project = checker.project
        self._named = named
        self._on_progress = on_progress

    def run(self) -> Audit:
        files = self._project.python_files(self._named)
        modules, unreadable = self._load(files, "Reading")
        own = self._run_jobs(modules, "Analysing jobs")
        in_scope = {*map(self._project.relative, modules), *(file for checked in own for file in checked.files)}
        callers = self._run_callers(modules, own)
        entered = {function for checked in (*own, *callers) for function in checked.entered}
        rest = [file for file in modules if file not in {checked.path for checked in own if checked.failure}]
        libraries = list(self._counted("Analysing the rest", self._checker.libraries(rest, entered), len(rest)))

        # What a job has run is judged in that job, where the device and the callers are known.
        ran = {file for checked in (*own, *callers) for file in checked.files}
        findings = [finding for checked in (*own, *callers) for finding in checked.findings]
        findings += (
            finding
            for checked in libraries
            for finding in checked.findings
            if finding.rule != "import-time-cuda" or finding.path not in ran
        )
        for checked in (*own, *libraries):
            unreadable |= {path: why for path, why in checked.unreadable.items() if checked in own}
            if checked.failure:
                unreadable[self._project.relative(checked.path)] = checked.failure
        unreadable |= {self._project.relative(folder): why for folder, why in self._project.unlisted}
        asked_for = set(map(self._project.relative, self._named))
        gaps = [gap for checked in (*own, *callers, *libraries) for gap in checked.gaps]
        gaps += (
            f"{self._project.relative(one.path)} may use these files: {one.failure}." for one in callers if one.failure
        )
        return Audit(
            files=Files(
                len(in_scope - unreadable.keys()),
                [Skipped(path, reason, path in asked_for) for path, reason in sorted(unreadable.items())],
            ),
            findings=_one_for_each_fault(finding for finding in findings if finding.path in in_scope),
            jobs=[checked.job for checked in (*own, *callers) if checked.job],
            gaps=list(dict.fromkeys(gaps)),
        )

    def _load(self, files: list[Path], stage: str) -> tuple[dict[Path, ir.Module], dict[str, str]]:
        store = self._checker.store
        store.preload(files, lambda done, total: self._on_progress(stage, done, total))
        loaded = {file: store.load(file) for file in files}
        return (
            {file: module for file, module in loaded.items() if isinstance(module, ir.Module)},
            {self._project.relative(file): why.reason for file, why in loaded.items() if isinstance(why, Unreadable)},
        )

    def _run_jobs(self, modules: dict[Path, ir.Module], stage: str, most: int | None = None) -> list[Checked]:
        scripts = [file for file, module in modules.items() if is_entry_point(file, module)][:most]
        launches = find_launches(self._project, scripts)
        results = list(self._counted(stage, self._checker.jobs(scripts, launches), len(scripts)))
        imported = {file for checked in results for file in checked.files - {self._project.relative(checked.path)}}
        # A module that does some work when it is imported is not a job for that.
        return [
            checked
            for checked in results
            if has_main_guard(modules[checked.path])
            or launches[checked.path]
            or self._project.relative(checked.path) not in imported
        ]

    def _run_callers(self, modules: dict[Path, ir.Module], own: list[Checked]) -> list[Checked]:
        explained = {file for checked in own if checked.job and checked.job.trains for file in checked.files}
        unexplained = [file for file in modules if self._project.relative(file) not in explained]
        others = [file for file in self._project.importers(unexplained) if file not in modules] if unexplained else []
        candidates, _ = self._load(others, "Reading callers")
        wanted = set(map(self._project.relative, unexplained))
        results = self._run_jobs(candidates, "Analysing callers", MOST_CALLERS)
        return [checked for checked in results if checked.failure or checked.files & wanted]

    def _counted(self, stage: str, results: Iterator[Checked], total: int) -> Iterator[Checked]:
        for done, checked in enumerate(results, 1):
            self._on_progress(stage, done, total)
            yield checked


def _one_for_each_fault(findings: Iterable[Finding]) -> list[Finding]:
    """Of a fault that several jobs or paths reach, the firmest account is kept."""

    def firmness(finding: Finding) -> tuple[int, int, int]:
        return (
            SEVERITY_ORDER.index(finding.severity),
            CONFIDENCE_ORDER.index(finding.confidence),
            len(finding.conditions),
        )

    best: dict[tuple[str, Location], Finding] = {}
    for finding in sorted(findings, key=firmness):
        best.setdefault((finding.rule, finding.location), finding)
    return list(best.values())
