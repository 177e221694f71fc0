"""Analyses one job or one library file and runs the rules on it. Many run at once, each in a forked process."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from pathlib import Path

from auditor.analysis.jobs import (
    Analysis,
    Reach,
    analyse_alone,
    analyse_job,
    analyse_library,
    refill_budget,
    room_to_analyse,
)
from auditor.model.finding import Finding
from auditor.model.job import Job, Launch
from auditor.rule.definition import Rule
from auditor.sources.project import Project
from auditor.sources.python.store import ModuleStore
from auditor.sources.versions import resolve_versions

FEWEST_TO_SHARE = 4


@dataclass(eq=False)
class Checked:
    path: Path
    job: Job | None = None
    findings: list[Finding] = field(default_factory=list)
    reach: Reach = field(default_factory=Reach)
    unreadable: dict[str, str] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    # Why the analysis broke, if it did.
    failure: str | None = None


@dataclass(frozen=True)
class Checker:
    project: Project
    store: ModuleStore
    rules: Sequence[Rule]
    assume: Sequence[str]
    workers: int

    def jobs(self, scripts: Sequence[Path], launches: Mapping[Path, Sequence[Launch]]) -> Iterator[Checked]:
        def analyse(script: Path) -> Analysis:
            versions = resolve_versions(self.project.root, script, self.assume)
            return analyse_job(self.project, self.store, script, versions, launches.get(script, ()))

        return self._each(scripts, analyse)

    def libraries(self, files: Sequence[Path], reached: Reach) -> Iterator[Checked]:
        def analyse(file: Path) -> Analysis:
            versions = resolve_versions(self.project.root, file, self.assume)
            return analyse_library(self.project, self.store, file, versions, reached)

        return self._each(files, analyse)

    def alone(self, files: Sequence[Path]) -> Iterator[Checked]:
        """Shell scripts and configs. One that has nothing to do with training reaches no file."""

        def analyse(file: Path) -> Analysis | None:
            versions = resolve_versions(self.project.root, file, self.assume)
            return analyse_alone(self.project, self.store, file, versions)

        return self._each(files, analyse)

    def _each(self, paths: Sequence[Path], analyse: Callable[[Path], Analysis | None]) -> Iterator[Checked]:
        """In the order of `paths`."""
        done = 0
        if self.workers > 1 and len(paths) >= FEWEST_TO_SHARE and "fork" in multiprocessing.get_all_start_methods():
            try:
                for checked in _in_parallel(lambda path: self._check(path, analyse), paths, self.workers):
                    done += 1
                    yield checked
            except (BrokenProcessPool, OSError):
                pass  # what is left is done here
        yield from (self._check(path, analyse) for path in paths[done:])

    def _check(self, path: Path, analyse: Callable[[Path], Analysis | None]) -> Checked:
        with room_to_analyse():
            try:
                # No variable holds the analysis, so that it is garbage when the block ends.
                return self._run_rules(path, analyse(path))
            except Exception as error:
                return Checked(path, failure=f"internal error in the analysis: {_describe(error)}")

    def _run_rules(self, path: Path, analysis: Analysis | None) -> Checked:
        if analysis is None:
            return Checked(path)
        shown = self.project.relative(path)
        checked = Checked(path, analysis.job, [], analysis.reach, analysis.unreadable)
        checked.gaps += [f"In {shown}, {limit}." for limit in analysis.job.limits]
        for rule in self.rules:
            refill_budget()  # one rule's hard question must not fail all that follow it
            try:
                checked.findings += map(rule.finding, rule.check(analysis.timeline) if rule.check else ())
            except Exception as error:
                checked.gaps.append(f"The rule `{rule.id}` failed on {shown}: {_describe(error)}.")
        return checked


def _describe(error: Exception) -> str:
    last = traceback.extract_tb(error.__traceback__, limit=-1)[0]
    return f"{error!r} at {Path(last.filename).name}:{last.lineno}"


_task: Callable[[Path], Checked]


def _in_parallel(task: Callable[[Path], Checked], paths: Sequence[Path], workers: int) -> Iterator[Checked]:
    """A forked worker inherits `task`, with the files that are already lowered."""
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _adopt, (task,))
    try:
        yield from pool.map(_run_task, paths, chunksize=max(1, len(paths) // (16 * workers)))
    finally:
        pool.shutdown(cancel_futures=True)


def _adopt(task: Callable[[Path], Checked]) -> None:
    global _task
    _task = task
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_leave_with_parent, args=(os.getppid(),), daemon=True).start()


def _leave_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _run_task(path: Path) -> Checked:
    return _task(path)
