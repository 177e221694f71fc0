"""Analyses the named paths of one tree, and knows for which files that analysis is the whole truth."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from auditor.analysis.jobs.interpreting import Reach
from auditor.frameworks.libraries import STUB_FOLDER
from auditor.model.audit import Audit, Files, Skipped
from auditor.model.finding import CONFIDENCE_ORDER, SEVERITY_ORDER, Finding
from auditor.pipeline.checking import Checker
from auditor.pipeline.progress import Progress
from auditor.pipeline.results import Checked
from auditor.pipeline.unfinished import unfinished
from auditor.sources.files.kinds import is_document, kind_of
from auditor.sources.files.reading import DEFAULT_MAX_FILE_BYTES, Unreadable, forget_names, is_file, read_bytes
from auditor.sources.launch.finding import find_launches, unsearchable
from auditor.sources.python import ir
from auditor.sources.python.console_scripts import console_scripts
from auditor.sources.python.entry_points import has_main_guard, is_entry_point
from auditor.sources.search.related_scripts import scripts_started_by, scripts_that_may_use

MOST_CALLERS = 12


class Survey:
    """First the jobs among the named files, then jobs elsewhere that use them, then the files that no job reached."""

    def __init__(self, checker: Checker, named: list[Path], on_progress: Progress) -> None:
        self.checker = checker
        self._project = checker.project
        self.named = named
        self.on_progress = on_progress
        # The files under the named paths that could be read.
        self.modules: dict[Path, ir.Module] = {}
        # The shell scripts and configs among them that have to do with training.
        self.others: list[Path] = []
        self._in_doubt: set[str] = set()
        # The files whose launch commands could not all be read, and why.
        self._launch_limits: dict[Path, str] = {}
        # Of the files elsewhere that may use the named ones, those that could not be read; and all that was left out.
        self._unread_callers: dict[str, str] = {}
        self._caller_gaps: list[str] = []

    def run(self) -> Audit:
        forget_names()
        relative = self._project.relative
        files = self._project.files_to_scan(self.named)
        others = [file for file in files if kind_of(file) in ("shell", "config")]
        # To name a launch script is to name its job.
        started = scripts_started_by(self._project, [file for file in self.named if kind_of(file) == "shell"])
        modules, unreadable = self._load(sorted({*files, *started}.difference(others)), "Reading")
        self.modules = modules
        self.checker.store.retire_grown_workers(STUB_FOLDER.glob("*.pystub"))
        own = self._run_jobs(modules, "Analysing jobs")
        callers = self._run_callers(modules, others, own)
        libraries = self._run_libraries(modules, [*own, *callers])
        alone = self._run_alone(others, [*own, *callers], unreadable)

        in_scope = {*map(relative, (*modules, *self.others))}
        in_scope.update(file for checked in own for file in checked.reach.files | checked.reach.others)
        unreadable |= {path: why for checked in (*own, *alone) for path, why in checked.unreadable.items()}
        unreadable |= {relative(one.path): one.failure for one in (*libraries, *own, *alone) if one.failure}
        unreadable |= {relative(folder): why for folder, why in self._project.unlisted}
        folders = {folder for job in own for folder in job.path.parents if folder.is_relative_to(self._project.root)}
        for folder in folders:
            unreadable |= {relative(file): why.reason for file, why in self.checker.pin_files.unread_in(folder)}
        asked_for = set(map(relative, self.named))
        skipped = [Skipped(path, reason, path in asked_for) for path, reason in sorted(unreadable.items())]

        results = (*own, *callers, *libraries, *alone)
        scripts = [checked.path for checked in (*own, *callers)]
        for place, reason in unsearchable(self._project, scripts) if scripts else ():
            self._launch_limits[place] = f"launch commands could not be looked for: {reason}"
        gaps = [gap for checked in results for gap in checked.gaps]
        gaps += (
            f"Cell {number} of {relative(file)} was not scanned: {reason}."
            for file in modules
            for number, reason in self.checker.store.cells_left_out.get(file, ())
        )
        limits = {relative(file): limit for file, limit in self._launch_limits.items()}
        gaps += (f"In {file}, {limit}." for file, limit in limits.items() if file not in unreadable)
        gaps += (f"{relative(one.path)} may use these files: {one.failure}." for one in callers if one.failure)
        gaps += self._caller_gaps
        self._in_doubt = {
            *unreadable,
            *(relative(file) for file, cells in self.checker.store.cells_left_out.items() if cells),
        }
        unread = {*self._in_doubt, *limits, *self._unread_callers}
        for checked in results:
            if checked.gaps or checked.failure or checked.unreadable or self._launch_limits:
                self._in_doubt |= {relative(checked.path), *checked.reach.files, *checked.reach.others}
        return Audit(
            files=Files(sum(map(_counts_as_scanned, in_scope - unreadable.keys())), skipped),
            findings=_one_for_each_fault(
                one for checked in results for one in checked.findings if one.path in in_scope
            ),
            jobs=[checked.job for checked in (*own, *callers) if checked.job],
            gaps=list(dict.fromkeys(gaps)),
            unfinished=unfinished(self._project, [*own, *callers], libraries, alone, unread),
        )

    def settles(self, file: Path) -> bool:
        """Whether a finding that the run did not give in this file is really absent.

        It may not be if the analysis was cut short, or if a job outside the scan uses the file.
        """
        if self._project.relative(file) in self._in_doubt:
            return False
        if file not in self.modules:
            is_named = any(file.is_relative_to(path) for path in self.named or [self._project.default_path])
            return kind_of(file) in ("shell", "config") and is_named and self._is_whole
        return self._is_whole or all(user in self.modules for user in self._project.importers([file]))

    @cached_property
    def _is_whole(self) -> bool:
        return all(file in self.modules for file in self._project.all_files() if file.suffix == ".py")

    @cached_property
    def _with_commands(self) -> set[Path]:
        return {script.file for script in console_scripts(self._project.root).values()}

    def _is_job(self, file: Path, module: ir.Module) -> bool:
        return file in self._with_commands or is_entry_point(file, module)

    def _load(self, files: list[Path], stage: str) -> tuple[dict[Path, ir.Module], dict[str, str]]:
        store = self.checker.store
        store.preload(files, lambda done, total: self.on_progress(stage, done, total))
        loaded = {file: store.load(file) for file in files}
        return (
            {file: module for file, module in loaded.items() if isinstance(module, ir.Module)},
            {self._project.relative(file): why.reason for file, why in loaded.items() if isinstance(why, Unreadable)},
        )

    def _run_jobs(self, modules: dict[Path, ir.Module], stage: str, most: int | None = None) -> list[Checked]:
        scripts = [file for file, module in modules.items() if self._is_job(file, module)][:most]
        launches = find_launches(
            self._project,
            scripts,
            plain=True,
            remember=self.checker.results.reading,
            on_limit=self._launch_limits.__setitem__,
        )
        results = self._gather(stage, self.checker.jobs(scripts, launches), scripts)
        imported = {
            file for checked in results for file in checked.reach.files - {self._project.relative(checked.path)}
        }
        # A module that does some work when it is imported is not a job for that.
        return [
            checked
            for checked in results
            if has_main_guard(modules[checked.path])
            or checked.path in self._with_commands
            or launches[checked.path]
            or self._project.relative(checked.path) not in imported
        ]

    def _run_callers(self, modules: dict[Path, ir.Module], others: list[Path], own: list[Checked]) -> list[Checked]:
        if self._is_whole:
            return []
        explained = {file for checked in own if checked.job and checked.job.trains for file in checked.reach.files}
        unexplained = [file for file in modules if self._project.relative(file) not in explained]
        used = {file for checked in own for file in checked.reach.others}
        unused = [file for file in others if self._project.relative(file) not in used]
        users = self._project.importers(unexplained) if unexplained else []
        if unused:
            users += scripts_that_may_use(self._project, unused)
        candidates, self._unread_callers = self._load(
            [file for file in users if file not in modules], "Reading callers"
        )
        self._caller_gaps = [f"{path} may use these files: {why}." for path, why in self._unread_callers.items()]
        if (scripts := sum(self._is_job(file, module) for file, module in candidates.items())) > MOST_CALLERS:
            self._caller_gaps.append(
                f"{scripts:,} scripts may use these files, and the nearest {MOST_CALLERS} were followed. "
                "Scan the root to follow them all."
            )
        wanted = set(map(self._project.relative, (*unexplained, *unused)))
        results = self._run_jobs(candidates, "Analysing callers", MOST_CALLERS)
        return [
            checked for checked in results if checked.failure or (checked.reach.files | checked.reach.others) & wanted
        ]

    def _run_libraries(self, modules: dict[Path, ir.Module], jobs: list[Checked]) -> list[Checked]:
        reached = Reach()
        for checked in jobs:
            reached.files |= checked.reach.files
            reached.functions |= checked.reach.functions
        failed = {checked.path for checked in jobs if checked.failure}
        rest = [
            file
            for file, module in modules.items()
            if file not in failed and not reached.covers(self._project.relative(file), module)
        ]
        return self._gather("Analysing the rest", self.checker.libraries(rest, reached), rest)

    def _run_alone(self, files: list[Path], jobs: list[Checked], unreadable: dict[str, str]) -> list[Checked]:
        """Most JSON and YAML in a project is data, so such a file is passed over in silence unless it was named."""
        relative = self._project.relative
        used = {file for checked in jobs for file in checked.reach.others}
        for file in files:
            may_be_data = kind_of(file) == "config" and file not in self.named
            if may_be_data and is_file(file) and os.access(file, os.R_OK):
                continue
            most = self._project.settings.max_file_bytes if kind_of(file) == "shell" else DEFAULT_MAX_FILE_BYTES
            if isinstance(why := read_bytes(file, most), Unreadable):
                unreadable[relative(file)] = why.reason
        # A shell script may hold more commands than those of the jobs.
        rest = [file for file in files if kind_of(file) == "shell" or relative(file) not in used]
        results = self._gather("Reading configs and launch scripts", self.checker.alone(rest), rest)
        used.update(file for checked in results for file in checked.reach.files | checked.reach.others)
        self.others = [file for file in files if relative(file) in used or file in self.named]
        return results

    def _gather(self, stage: str, results: Iterator[Checked], paths: list[Path]) -> list[Checked]:
        """In the order of `paths`, whichever was ready first."""
        by_path = {}
        if paths:
            self.on_progress(stage, 0, len(paths))
        for checked in results:
            by_path[checked.path] = checked
            self.on_progress(stage, len(by_path), len(paths))
        return [by_path[path] for path in paths]


def _counts_as_scanned(path: str) -> bool:
    """A document that shows a launch command is only evidence."""
    return not is_document(Path(path))


def _one_for_each_fault(findings: Iterable[Finding]) -> list[Finding]:
    """Of a fault that several jobs or paths reach, the firmest account is kept."""

    def firmness(finding: Finding) -> tuple[int, int, int]:
        return (
            SEVERITY_ORDER.index(finding.severity),
            CONFIDENCE_ORDER.index(finding.confidence),
            len(finding.conditions),
        )

    best: dict[tuple[object, ...], Finding] = {}
    for finding in sorted(findings, key=firmness):
        kept = best.setdefault(finding.fault, finding)
        # A fix is safe only if it is for every job that runs the line. A note may be wrong, so its fix never is.
        if kept.patch and (kept.patch != finding.patch or kept.severity == "note"):
            kept.patch = replace(kept.patch, safe=False)
    return list(best.values())
