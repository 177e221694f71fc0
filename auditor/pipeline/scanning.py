"""`scan`: from paths to an audit, without running the user's code."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from auditor.analysis.entry_points import has_main_guard, is_entry_point
from auditor.analysis.imports import forget_listings
from auditor.analysis.jobs import Reach
from auditor.model.audit import Audit, Files, Skipped
from auditor.model.finding import CONFIDENCE_ORDER, SEVERITY_ORDER, Finding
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
    suppress: bool = True,
    on_progress: Progress | None = None,
) -> Audit:
    """`select` replaces that of the settings; `ignore` and `assume` add to theirs. Raises `UsageError`.

    Without `suppress`, the findings that comments silence are kept.
    """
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
        if not any(rule.check for rule in rules):
            audit.gaps.append("None of the selected rules is one that a scan checks.")
        if suppress:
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
        relative = self._project.relative
        modules, unreadable = self._load(self._project.python_files(self._named), "Reading")
        own = self._run_jobs(modules, "Analysing jobs")
        callers = self._run_callers(modules, own)
        libraries = self._run_libraries(modules, [*own, *callers])

        in_scope = {*map(relative, modules), *(file for checked in own for file in checked.reach.files)}
        unreadable |= {path: why for checked in own for path, why in checked.unreadable.items()}
        unreadable |= {relative(checked.path): checked.failure for checked in (*libraries, *own) if checked.failure}
        unreadable |= {relative(folder): why for folder, why in self._project.unlisted}
        asked_for = set(map(relative, self._named))
        skipped = [Skipped(path, reason, path in asked_for) for path, reason in sorted(unreadable.items())]

        results = (*own, *callers, *libraries)
        gaps = [gap for checked in results for gap in checked.gaps]
        gaps += (f"{relative(one.path)} may use these files: {one.failure}." for one in callers if one.failure)
        return Audit(
            files=Files(len(in_scope - unreadable.keys()), skipped),
            findings=_one_for_each_fault(
                one for checked in results for one in checked.findings if one.path in in_scope
            ),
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
        imported = {
            file for checked in results for file in checked.reach.files - {self._project.relative(checked.path)}
        }
        # A module that does some work when it is imported is not a job for that.
        return [
            checked
            for checked in results
            if has_main_guard(modules[checked.path])
            or launches[checked.path]
            or self._project.relative(checked.path) not in imported
        ]

    def _run_callers(self, modules: dict[Path, ir.Module], own: list[Checked]) -> list[Checked]:
        explained = {file for checked in own if checked.job and checked.job.trains for file in checked.reach.files}
        unexplained = [file for file in modules if self._project.relative(file) not in explained]
        others = [file for file in self._project.importers(unexplained) if file not in modules] if unexplained else []
        candidates, _ = self._load(others, "Reading callers")
        wanted = set(map(self._project.relative, unexplained))
        results = self._run_jobs(candidates, "Analysing callers", MOST_CALLERS)
        return [checked for checked in results if checked.failure or checked.reach.files & wanted]

    def _run_libraries(self, modules: dict[Path, ir.Module], jobs: list[Checked]) -> list[Checked]:
        reached = Reach()
        for checked in jobs:
            reached.files |= checked.reach.files
            reached.functions |= checked.reach.functions
        rest = [file for file, module in modules.items() if not reached.covers(self._project.relative(file), module)]
        return list(self._counted("Analysing the rest", self._checker.libraries(rest, reached), len(rest)))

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

    best: dict[tuple[str, str, int, str | None], Finding] = {}
    for finding in sorted(findings, key=firmness):
        best.setdefault((finding.rule, finding.path, finding.line, finding.subject), finding)
    return list(best.values())
