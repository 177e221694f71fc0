"""Interprets one entry point, or one file that no entry point reaches."""

import gc
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from msgspec import Struct

from auditor.analysis.domain.conditions import ALWAYS, OutOfBudget, allow_work
from auditor.analysis.domain.sites import Site
from auditor.analysis.edits.editor import Editor
from auditor.analysis.edits.syntax import Syntax
from auditor.analysis.interpreter import libraries, wiring
from auditor.analysis.interpreter.python import modules
from auditor.analysis.interpreter.python.machine import WORK_BUDGET, Machine
from auditor.analysis.interpreter.tracking import unfollowed_calls
from auditor.analysis.jobs import configuring, entering, launching, uncalled_code
from auditor.analysis.jobs.summary import summarise
from auditor.analysis.timeline.events.language import Unfollowed
from auditor.analysis.timeline.events.ranks import MultiProcess
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.job import Job, Launch
from auditor.sources.files.kinds import kind_of
from auditor.sources.files.reading import is_file
from auditor.sources.lines import read_lines
from auditor.sources.project import Project
from auditor.sources.python import ir
from auditor.sources.python.store import ModuleStore
from auditor.sources.python.walking import walk
from auditor.sources.versions.resolving import Resolved

RECURSION_LIMIT = 30_000
# How many objects may be left uncollected: about 30 MiB.
MOST_OBJECTS = 200_000
# A value that can leave a file with this many importers counts as not followed.
MOST_IMPORTERS = 50

# A function's file, and the line and column of its name.
FunctionKey = tuple[str, int, int]
# The lines and columns of the names of one file's functions.
Entered = list[tuple[int, int]]


class Reach(Struct):
    """The project's files that were run, and the functions that were entered."""

    files: set[str] = set()
    functions: set[FunctionKey] = set()
    # The configs that were read, and the files that hold the job's launch commands.
    others: set[str] = set()

    def by_file(self) -> dict[str, Entered]:
        """For each file that was run, its functions that were entered."""
        entered: dict[str, Entered] = {file: [] for file in self.files}
        for file, line, column in sorted(self.functions):
            if file in entered:
                entered[file].append((line, column))
        return entered

    def covers(self, shown: str, module: ir.Module) -> bool:
        definitions = (node for node in walk(module.body) if isinstance(node, ir.FunctionDef))
        return shown in self.files and all((shown, *node.span[:2]) in self.functions for node in definitions)


class Analysis(Struct):
    timeline: Timeline
    job: Job
    reach: Reach
    unreadable: dict[str, str]


def analyse_job(
    project: Project, store: ModuleStore, script: Path, versions: Mapping[str, Resolved], launches: Sequence[Launch]
) -> Analysis:
    m = Machine(project, store, script, versions, wiring, library=False)
    m.launches = launches
    shared = launching.begin(m)
    _within_budget(m, lambda: configuring.begin(m))
    modules.set_name(m.main, "__main__")
    _within_budget(m, lambda: modules.run_module(m, m.main))
    _within_budget(m, lambda: entering.call_commands(m))
    launching.end(m)
    _within_budget(m, lambda: configuring.end(m))
    analysis = _conclude(m, shared)
    analysis.job = entering.with_entry(m, analysis.job)
    return analysis


def analyse_library(
    project: Project, store: ModuleStore, file: Path, versions: Mapping[str, Resolved], entered: Entered | None
) -> Analysis:
    """`entered` is None if no job has imported the file."""
    m = Machine(project, store, file, versions, wiring, library=True)
    m.modules[file] = m.main
    modules.set_name(m.main, m.main.name)
    _within_budget(m, lambda: uncalled_code.import_alone(m))
    if entered is not None:
        # A job has judged the top level, knowing more.
        m.events[:] = [event for event in m.events if isinstance(event, MultiProcess)]
    reached = set(entered or ())
    for run in uncalled_code.roots(m, lambda node: node.span[:2] in reached):
        _within_budget(m, run)
    return _conclude(m, ())


def analyse_alone(
    project: Project, store: ModuleStore, file: Path, versions: Mapping[str, Resolved]
) -> Analysis | None:
    """A shell script or a config by itself. None if it has nothing to do with training."""
    m = Machine(project, store, file, versions, wiring, library=False)
    m.refill_budget()
    read = launching.read_alone if kind_of(file) == "shell" else configuring.read_alone
    writes_a_config = kind_of(file) == "shell" and configuring.read_here_documents(m, file)
    return _conclude(m, ()) if read(m, file) or writes_a_config or m.unreadable else None


@contextmanager
def room_to_analyse() -> Iterator[None]:
    """The interpreter nests several Python calls for each of the job's, and a condition one for each test."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        allow_work(float("inf"))


@contextmanager
def collecting_afterwards() -> Iterator[None]:
    """Almost all that an analysis makes lives until it is done, so collecting garbage earlier would only take time.

    A program that has turned the collector off is spared the garbage of earlier analyses only when that is much.
    """
    collecting = gc.isenabled()
    gc.disable()
    if gc.get_count()[0] > MOST_OBJECTS:
        gc.collect(0)
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def load_the_interpreter() -> None:
    """Its parts are imported when first needed, which each forked process would otherwise do again."""
    libraries.import_families()


def refill_budget() -> None:
    allow_work(WORK_BUDGET)


def _within_budget(m: Machine, action: Callable[[], object]) -> None:
    m.refill_budget()
    try:
        action()
    except (OutOfBudget, RecursionError):
        m.limits["the code has too many paths, so the analysis stopped before its end"] = None
        m.emit(Unfollowed(m.now()._replace(guard=ALWAYS), "budget", m.main.shown))


def _conclude(m: Machine, launches: Sequence[Launch]) -> Analysis:
    m.refill_budget()  # for the rules
    called = {key for key, profile in m.profiles.items() if profile.calls}
    ran = [module for module in (m.main, *m.modules.values()) if module.started and module.path.suffix == ".py"]
    unfollowed_calls.note_uncalled(m, [function for key, function in m.functions.items() if key not in called])
    timeline = Timeline(
        m.events,
        m.versions,
        partial(_editor, m),
        Syntax([module.shown for module in m.modules_run()], partial(_body, m), cache(partial(_importers, m))),
        m.calls,
        unfollowed_calls.new_summaries(m),
        library=m.library,
        packaged=frozenset(module.shown for module in ran if is_file(module.path.with_name("__init__.py"))),
        survives=ALWAYS if m.library or m.limits else m.path,
        launches=m.launches,
    )
    entered = {
        (function.scope.module.shown, *function.definition.span[:2])
        for key, function in m.functions.items()
        if key in called
    }
    files = {m.main.shown, *(module.shown for module in ran)} - m.unreadable.keys()
    others = {*m.other_files, *(launch.location.path for launch in m.launches)} - m.unreadable.keys()
    return Analysis(timeline, summarise(m, timeline, launches), Reach(files, entered, others), m.unreadable)


def _body(m: Machine, shown: str) -> list[ir.Stmt]:
    module = m.store.load(m.project.root / shown)
    return module.body if isinstance(module, ir.Module) else []


def _importers(m: Machine, shown: str) -> list[str] | None:
    found = m.project.importers([m.project.root / shown], MOST_IMPORTERS)
    is_whole = len(found) < MOST_IMPORTERS and all(isinstance(m.store.load(file), ir.Module) for file in found)
    return list(map(m.project.relative, found)) if is_whole else None


def _editor(m: Machine, site: Site) -> Editor:
    path = m.project.root / site.path
    module = m.store.load(path)
    return Editor(site, read_lines(path), module if isinstance(module, ir.Module) else ir.Module([], []))
