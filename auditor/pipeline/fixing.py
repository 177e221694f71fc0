"""`fix`: tries the findings' patches on copies of the files, and writes them only if they hold."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from auditor.fixing import proof
from auditor.fixing.changeset import Changeset, plan_changes
from auditor.fixing.training import Observed
from auditor.model.audit import Audit
from auditor.model.errors import UsageError
from auditor.model.finding import Severity
from auditor.pipeline.progress import Progress
from auditor.pipeline.scanning import scan
from auditor.pipeline.trials import on_copies
from auditor.sources.files.reading import absolute
from auditor.sources.project import find_root

# Dry-runs the script at this path.
DryRun = Callable[[Path], Audit]


@dataclass
class FixResult:
    # `planned`: nothing was to be written. `rejected`: the fixes did not hold. `unverifiable`: see `objections`.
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
        return scan(
            named, root=folder, select=rules, ignore=ignored, assume=assumed, merge=False, on_progress=on_progress
        )

    before = scan_now()
    wanted = [finding for finding in before.findings if finding.patch and (finding.patch.safe or unsafe)]
    changes = plan_changes(folder, wanted)
    if check or not changes.fixed:
        return FixResult("planned", changes, before)

    result = FixResult("applied", changes, before)
    if verify:
        run_on = partial(_run_on_copies, verify, _only_job(before, folder, named))
        first = run_on(changes.files(changes.before))
        if objection := proof.unfit_for_comparison(first):
            return FixResult("unverifiable", changes, before, [objection])
        shown, unshown = proof.split_by_evidence(first.audit, changes.fixed)
        result.changes = plan_changes(folder, shown)
        result.changes.refused += [*changes.refused, *unshown]
        changes = result.changes
        if not changes.fixed:
            return FixResult("planned", changes, before)

    with on_copies(changes.files(changes.after)):
        after = scan_now()
    result.objections = proof.scan_objections(before, after, changes.fixed)
    if verify and not result.objections:
        second = run_on(changes.files(changes.after))
        repeat = partial(run_on, changes.files(changes.before))
        result.objections, result.differences = proof.compare_runs(first, second, changes.fixed, repeat)
    if result.objections:
        result.outcome = "rejected"
    else:
        changes.apply()
        result.audit = after
    return result


def _run_on_copies(verify: DryRun, script: Path, files: dict[str, bytes]) -> Observed:
    """The run without the fixes is on copies too, so that the two differ in nothing else."""
    with on_copies(files) as trial:
        audit = verify(script)
    if not audit.run or not trial.recordings:
        raise UsageError("`verify` must call `dryrun` in the thread that calls it, and return that audit")
    if audit.run.stopped_by == "interrupt":
        raise KeyboardInterrupt
    return Observed(audit, audit.run, trial.recordings[-1])


def _only_job(audit: Audit, root: Path, named: list[Path]) -> Path:
    jobs = [job for job in audit.jobs if root / job.path in named] or audit.jobs
    jobs = [job for job in jobs if job.trains] or jobs
    if len(jobs) != 1:
        found = "".join(f"\n  {job.path}" for job in jobs[:20])
        raise UsageError(f"`--verify` runs one job, and these paths have {len(jobs)}; name its script{found}")
    return root / jobs[0].path
