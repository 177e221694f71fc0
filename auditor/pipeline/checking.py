"""Analyses jobs and library files and runs the rules on them: from the cache, in forked processes, or here."""

import contextlib
import os
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from auditor.analysis.jobs import interpreting as analysing
from auditor.analysis.jobs.interpreting import Analysis, Reach
from auditor.model.job import Launch
from auditor.pipeline.forking import Ask, Died, Pool
from auditor.pipeline.results import Checked, Results
from auditor.rule.definition import Rule
from auditor.sources.files import read_log
from auditor.sources.project import Project
from auditor.sources.python.deep_calls import in_one_chunk
from auditor.sources.python.store import ModuleStore
from auditor.sources.versions.pins import PinFiles
from auditor.sources.versions.resolving import resolve_versions

CAN_FORK = hasattr(os, "fork")


class _Task(NamedTuple):
    path: Path
    # The arguments of the analysis, after the project, the store and the path.
    given: tuple[object, ...]


class Checker:
    """Its methods give one result for each path, in the order in which they are ready."""

    def __init__(
        self,
        project: Project,
        store: ModuleStore,
        rules: Sequence[Rule],
        assume: Sequence[str],
        workers: int,
        cache_dir: Path | None = None,
    ) -> None:
        self.project, self.store, self.rules, self.workers = project, store, rules, workers
        self.results = Results(project, cache_dir, rules)
        self.pin_files = PinFiles()
        self._versions = partial(resolve_versions, project.root, assume=assume, pins_of=self.pin_files.pins_in)

    def jobs(self, scripts: Sequence[Path], launches: Mapping[Path, Sequence[Launch]]) -> Iterator[Checked]:
        tasks = [_Task(script, (self._versions(script), launches.get(script, ()))) for script in scripts]
        return self._each(analysing.analyse_job, tasks)

    def libraries(self, files: Sequence[Path], reached: Reach) -> Iterator[Checked]:
        by_file = reached.by_file()
        tasks = [_Task(file, (self._versions(file), by_file.get(self.project.relative(file)))) for file in files]
        return self._each(analysing.analyse_library, tasks)

    def alone(self, files: Sequence[Path]) -> Iterator[Checked]:
        """Shell scripts and configs. One that has nothing to do with training reaches no file."""
        return self._each(analysing.analyse_alone, [_Task(file, (self._versions(file),)) for file in files])

    def _each(self, analyse: Callable[..., Analysis | None], tasks: list[_Task]) -> Iterator[Checked]:
        role, left = analyse.__name__, {}
        for task in tasks:
            if kept := self.results.get(Checked, role, *task):
                yield kept
            else:
                left[task.path] = task
        # Even one task gets a worker, since only a worker's time and memory are limited.
        for task, outcome in self._forked(analyse, list(left.values())) if CAN_FORK and left else ():
            del left[task.path]
            if isinstance(outcome, Died):
                yield Checked(task.path, failure=outcome.reason)
            else:
                checked, answers = outcome
                self.results.repeat_searches(answers)
                self.results.put(role, *task, checked, answers)
                yield checked
        for task in left.values():
            with analysing.collecting_afterwards():
                checked, answers = self._check(analyse, task)
            self.results.put(role, *task, checked, answers)
            yield checked

    def _forked(
        self, analyse: Callable[..., Analysis | None], tasks: list[_Task]
    ) -> Iterator[tuple[_Task, tuple[Checked, read_log.Answers] | Died]]:
        def check_in_child(task: _Task, ask: Ask) -> tuple[Checked, read_log.Answers]:
            self.store.parser = ask
            return self._check(analyse, task)

        analysing.load_the_interpreter()
        # The largest go first, so that the workers end together.
        tasks = sorted(tasks, key=lambda task: -_size(task.path))
        return Pool(tasks, check_in_child, self.store.parse_for_children, self.workers).results()

    def _check(self, analyse: Callable[..., Analysis | None], task: _Task) -> tuple[Checked, read_log.Answers]:
        with analysing.room_to_analyse(), read_log.recording() as answers:
            try:
                analysis = in_one_chunk(partial(analyse, self.project, self.store, task.path, *task.given))
                return in_one_chunk(partial(self._run_rules, task.path, analysis)), answers
            except MemoryError:
                read_log.note_failure()
                return Checked(task.path, failure="took too much memory to analyse"), answers
            except Exception as error:
                return Checked(task.path, failure=f"internal error in the analysis: {_report(error)}"), answers

    def _run_rules(self, path: Path, analysis: Analysis | None) -> Checked:
        if analysis is None:
            return Checked(path)
        shown = self.project.relative(path)
        checked = Checked(path, analysis.job, [], analysis.reach, analysis.unreadable)
        checked.gaps += [f"In {shown}, {limit}." for limit in analysis.job.limits]
        for rule in self.rules:
            analysing.refill_budget()  # one rule's hard question must not fail all that follow it
            try:
                checked.findings += map(rule.finding, rule.check(analysis.timeline) if rule.check else ())
            except MemoryError:
                raise
            except (Exception, SystemExit) as error:
                checked.gaps.append(f"The rule `{rule.id}` failed on {shown}: {_report(error)}.")
        return checked


def _report(error: BaseException) -> str:
    read_log.note_failure()
    last = traceback.extract_tb(error.__traceback__, limit=-1)[0]
    return f"{error!r} at {Path(last.filename).name}:{last.lineno}"


def _size(path: Path) -> int:
    with contextlib.suppress(OSError):
        return path.stat().st_size
    return 0
