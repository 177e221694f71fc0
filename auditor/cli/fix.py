"""`audit fix`."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from auditor.cli.options import AssumeOption, PathsArgument, RootOption, split_commas
from auditor.cli.progress import live_progress, scan_progress
from auditor.cli.running import (
    SCRIPT_ARGUMENTS,
    AllowNetworkOption,
    BackendOption,
    CommandOption,
    DevicesOption,
    GpuOption,
    PythonOption,
    SampleOption,
    StandInsOption,
    StepsOption,
    TimeoutOption,
    WritableOption,
)
from auditor.cli.streams import complain, is_terminal, show, tell
from auditor.model.errors import UsageError
from auditor.report.inert import inert
from auditor.report.summary import failures_of

if TYPE_CHECKING:
    from auditor.model.audit import Audit


def fix(
    context: typer.Context,
    paths: PathsArgument = None,
    check: Annotated[bool, typer.Option("--check", help="Print the diff and change nothing.")] = False,
    unsafe: Annotated[bool, typer.Option("--unsafe", help="Also apply fixes that may change behaviour.")] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Dry-run the job before and after, and keep only fixes that hold.")
    ] = False,
    root: RootOption = None,
    select: Annotated[list[str] | None, typer.Option("--select", metavar="RULE", help="Fix only these rules.")] = None,
    ignore: Annotated[list[str] | None, typer.Option("--ignore", metavar="RULE", help="Leave these alone.")] = None,
    assume: AssumeOption = None,
    devices: DevicesOption = None,
    steps: StepsOption = None,
    backend: BackendOption = None,
    python: PythonOption = None,
    timeout: TimeoutOption = None,
    command: CommandOption = None,
    gpu: GpuOption = None,
    stand_ins: StandInsOption = None,
    sample: SampleOption = None,
    writable: WritableOption = None,
    allow_network: AllowNetworkOption = None,
) -> None:
    """Apply the fixes whose edit is certain. The options from --devices on are for --verify, which runs your code."""
    from auditor.masking.secrets import masked_diff
    from auditor.pipeline import fixing
    from auditor.report.fixes import FixReport, render
    from auditor.sources.project import find_root
    from auditor.sources.settings import load_settings

    if check and verify:
        raise UsageError("`--check` changes nothing, so there is nothing for `--verify` to run")
    folder = find_root(paths or [], root)

    def dry_run(script: Path) -> "Audit":
        from auditor.pipeline.dry_running import dryrun

        with live_progress(script.name) as on_progress:
            return dryrun(
                script,
                context.meta[SCRIPT_ARGUMENTS],
                root=folder,
                devices=devices,
                steps=steps,
                backend=backend,
                gpu=gpu,
                python=python,
                timeout=timeout,
                command=command,
                stand_ins=stand_ins,
                sample=sample,
                writable=writable or (),
                allow_network=allow_network or (),
                on_progress=on_progress,
            )

    with scan_progress() as on_progress, _termination_as_interrupt():
        result = fixing.fix(
            paths or [],
            root=folder,
            select=split_commas(select),
            ignore=split_commas(ignore),
            assume=split_commas(assume),
            unsafe=unsafe,
            check=check,
            verify=dry_run if verify else None,
            on_progress=None if verify else on_progress,
        )
    changes = result.changes
    done = FixReport(result.outcome, changes.fixed, changes.refused, result.objections, result.differences, unsafe)
    report = render(done, result.audit)
    if check:
        # Only the diff goes to standard output, so that it can be piped to `git apply`.
        diff = masked_diff(changes.diff())
        show(inert(diff.replace("\r\n", "\n")) if is_terminal(sys.stdout) else diff, document=True)
        if diff != changes.diff():
            tell("Secrets are masked in this diff, so it does not apply. `audit fix` makes the edits.")
        tell(report.rstrip("\n"))
    else:
        show(report)
    for failure in failures_of(result.audit):
        complain(failure)
    raise typer.Exit(result.exit_status(load_settings(folder).fail_on or "warning"))


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """So that no file stays fixed without the others when CI cancels the job."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
