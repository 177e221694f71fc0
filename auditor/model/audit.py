"""The audit: everything that a report needs, and its JSON format."""

from typing import Literal

import msgspec
from msgspec import Struct

from auditor import __version__
from auditor.model.errors import UsageError
from auditor.model.estimate import Estimate
from auditor.model.finding import SEVERITY_ORDER, Finding, Related, Severity
from auditor.model.job import Job
from auditor.model.run import Run

SCHEMA = 1


class Skipped(Struct, frozen=True):
    path: str
    reason: str
    # The user asked for this file by name, so failing to read it is a usage error.
    named: bool = False


class Files(Struct):
    scanned: int = 0
    skipped: list[Skipped] = []


class Scope(Struct, frozen=True):
    """What a scan was asked to look at. The root itself is `.`."""

    paths: tuple[str, ...]
    rules: tuple[str, ...]

    def holds(self, path: str) -> bool:
        return any(named in (".", path) or path.startswith(f"{named}/") for named in self.paths)


class RuleText(Struct, frozen=True, kw_only=True):
    """A rule's documentation. Prose is plain text with `code` in backticks; a blank line starts a paragraph."""

    id: str
    family: str
    summary: str
    explanation: str
    silent: str
    fix: str
    bad: str
    good: str
    confirmation: str
    sources: tuple[str, ...]
    run_only: bool = False


class Excerpt(Struct, frozen=True):
    """Consecutive lines of a file, without their line ends."""

    path: str
    first_line: int
    lines: list[str]


class Cell(Struct, frozen=True):
    """A cell of code, by its place among all of a notebook's cells, and the lines of the file that hold it."""

    number: int
    first_line: int
    last_line: int


class Audit(Struct, kw_only=True):
    schema: int = SCHEMA
    version: str = __version__
    command: Literal["scan", "dryrun", "gpus", "estimate"] = "scan"
    # The name of the root folder, and its git commit if it has one.
    project: str = ""
    commit: str | None = None
    # The root, from the top of its repository. Empty at the top, and None outside one.
    folder: str | None = None
    scope: Scope | None = None
    files: Files = msgspec.field(default_factory=Files)
    findings: list[Finding] = []
    suppressed: int = 0
    # Set when `findings` holds only what is new. A phrase: "the merge base with origin/main".
    compared_with: str | None = None
    # Fingerprints of the findings that still exist but are not new.
    known: list[str] = []
    # Suppression comments that silence nothing, each with the reason.
    unused_suppressions: list[Related] = []
    run: Run | None = None
    # Set when several named jobs ran. `run` is then the first of them that failed, else the first.
    runs: list[Run] = []
    jobs: list[Job] = []
    # What else went unanalysed (an exhausted budget, a rule that failed), a sentence each.
    gaps: list[str] = []
    # The jobs, and the files that they use, which were unread or cut short. `files.skipped` and `gaps` say why.
    unfinished: list[str] = []
    rules: dict[str, RuleText] = {}
    excerpts: list[Excerpt] = []
    # The cells of each notebook that the audit points into.
    notebooks: dict[str, list[Cell]] = {}
    estimates: list[Estimate] = []

    def cell_at(self, path: str, line: int) -> Cell | None:
        return next((cell for cell in self.notebooks.get(path, ()) if cell.first_line <= line <= cell.last_line), None)

    @property
    def all_runs(self) -> list[Run]:
        return self.runs or ([self.run] if self.run else [])

    def missed_training(self, run: Run) -> bool:
        """Whether the run was of a job that trains, and took no step."""
        if run.steps:
            return False
        # A command of the user's own may start any of them.
        ran = [job for job in self.jobs if job.path == run.script] or self.jobs
        return any(job.trains for job in ran)

    def exit_status(self, fail_on: Severity | Literal["never"] = "warning") -> int:
        if fail_on not in (*SEVERITY_ORDER, "never"):
            raise UsageError(f"`fail_on` takes error, warning, note or never, not `{fail_on}`")
        if any(skipped.named for skipped in self.files.skipped):
            return 2
        if self.command == "scan" and not self.files.scanned:
            return 2
        failing = () if fail_on == "never" else SEVERITY_ORDER[: SEVERITY_ORDER.index(fail_on) + 1]
        if any(finding.severity in failing for finding in self.findings):
            return 1
        failed = any(run.outcome != "completed" or self.missed_training(run) for run in self.all_runs)
        doubted = any(estimate.doubts for estimate in self.estimates)
        return 3 if failed or doubted or self.unfinished else 0
