"""`fix`: applies the findings' patches, and keeps them only if they hold."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from auditor.fixing import proof
from auditor.fixing.changeset import Changeset, plan_changes
from auditor.model.audit import Audit
from auditor.model.errors import UsageError
from auditor.model.finding import Severity
from auditor.pipeline.progress import Progress
from auditor.pipeline.scanning import scan
from auditor.sources.files import absolute
from auditor.sources.project import find_root

# Dry-runs the script at this path.
DryRun = Callable[[Path], Audit]


@dataclass
class FixResult:
    # `planned`: nothing was to be written. `rejected`: the fixes did not hold. `unverifiable`: the first run failed.
    outcome: Literal["planned", "applied", "rejected", "unverifiable"]
    changes: Changeset
    # The scan of the files as they are now.
    audit: Audit
    objections: list[str] = field(default_factory=list)
    # What the dry runs showed.
    differences: list[str] = field(default_factory=list)

    def exit_status(self, fail_on: Severity | Literal["never"] = "warning") -> int:
        status = self.audit.exit_status(fail_on)
        if status == 2:
            return status
        if self.outcome == "unverifiable":
            return 3
        return 1 if self.changes.fixed and self.outcome != "applied" else status


def fix(
    paths: Iterable[Path | str] | Path | str = (),
    *,
    root: Path | str | None = None,
    select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    assume: Iterable[str] = (),
    unsafe: bool = False,
    check: bool = False,
    verify: DryRun | None = None,
    on_progress: Progress | None = None,
) -> FixResult:
    """With `check` nothing is written. With `verify` the job is run before and after."""
    # Taken letter by letter, `train.py` would name the whole folder with its dot.
    named = [absolute(Path(path)) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    folder = find_root(named, None if root is None else Path(root))
    rules, ignored, assumed = tuple(select), tuple(ignore), tuple(assume)

    def scan_now() -> Audit:
        return scan(named, root=folder, select=rules, ignore=ignored, assume=assumed, on_progress=on_progress)

    before = scan_now()
    wanted = [finding for finding in before.findings if finding.patch and (finding.patch.safe or unsafe)]
    changes = plan_changes(folder, wanted)
    if check or not changes.fixed:
        return FixResult("planned", changes, before)

    script = _only_job(before, folder, named) if verify else None
    first_run = verify(script) if verify and script else None
    if first_run and first_run.run and first_run.run.outcome != "completed":
        reason = first_run.run.reason or first_run.run.outcome
        return FixResult("unverifiable", changes, before, [f"without the fixes the run did not complete: {reason}"])

    with changes.on_trial() as trial:
        after = scan_now()
        objections, differences = proof.scan_objections(before, after, changes.fixed), []
        if verify and script and first_run and not objections:
            second_run = verify(script)
            objections = proof.run_objections(first_run, second_run, changes.fixed)
            differences = proof.differences(first_run, second_run, changes.fixed)
        trial.kept = not objections
    if objections:
        return FixResult("rejected", changes, before, objections, differences)
    return FixResult("applied", changes, after, differences=differences)


def _only_job(audit: Audit, root: Path, named: list[Path]) -> Path:
    jobs = [job for job in audit.jobs if root / job.path in named] or audit.jobs
    jobs = [job for job in jobs if job.trains] or jobs
    if len(jobs) != 1:
        found = "".join(f"\n  {job.path}" for job in jobs[:20])
        raise UsageError(f"`--verify` runs one job, and these paths have {len(jobs)}; name its script{found}")
    return root / jobs[0].path
