"""`audit dryrun`."""

from pathlib import Path
from typing import Annotated

import typer

from auditor.cli.default_page import DefaultPage
from auditor.cli.options import DiffOption, RootOption
from auditor.cli.output import FailOnOption, FormatOption, OutputOption
from auditor.cli.progress import live_progress
from auditor.cli.running import (
    HAS_DIVIDER,
    SCRIPT_ARGUMENTS,
    AllowNetworkOption,
    BackendOption,
    CommandOption,
    DefaultHtmlOption,
    DevicesOption,
    GpuOption,
    MaxRamOption,
    PythonOption,
    SampleOption,
    ScriptArgument,
    StandInsOption,
    StepsOption,
    TimeoutOption,
    WritableOption,
    deliver_with_page,
    ram_cap,
    target_of,
)


def dryrun(
    context: typer.Context,
    script: ScriptArgument = None,
    job: Annotated[
        list[str] | None, typer.Option("--job", metavar="NAME", help="A job that the settings name. Can be repeated.")
    ] = None,
    devices: DevicesOption = None,
    nodes: Annotated[
        int | None,
        typer.Option("--nodes", metavar="N", help="Play this many nodes. --devices counts the ranks of them all."),
    ] = None,
    steps: StepsOption = None,
    backend: BackendOption = None,
    python: PythonOption = None,
    timeout: TimeoutOption = None,
    command: CommandOption = None,
    max_ram: MaxRamOption = None,
    stand_ins: StandInsOption = None,
    sample: SampleOption = None,
    writable: WritableOption = None,
    allow_network: AllowNetworkOption = None,
    root: RootOption = None,
    format: FormatOption = "text",
    output: OutputOption = None,
    html: DefaultHtmlOption = None,
    fail_on: FailOnOption = None,
    gpu: GpuOption = None,
    whole_epochs: Annotated[
        bool | None,
        typer.Option(
            "--whole-epochs/--no-whole-epochs", help="Do not end the first epoch early to reach validation and a save."
        ),
    ] = None,
    resume: Annotated[
        bool | None,
        typer.Option("--resume/--no-resume", help="Start the job a second time, on the files that it saved."),
    ] = None,
    resume_args: Annotated[
        str | None,
        typer.Option("--resume-args", metavar="TEXT", help="More arguments for that second pass. Implies --resume."),
    ] = None,
    paths: Annotated[
        list[Path] | None,
        typer.Option("--scan", metavar="PATH", readable=False, help="Also report on this path. Can be repeated."),
    ] = None,
    diff: DiffOption = None,
) -> None:
    """Run a training script, or the project's named jobs, for a few steps, and judge what the scan finds.

    This runs your code. It guards your files against accidents, but is no security sandbox.
    """
    from auditor.pipeline import dry_running
    from auditor.pipeline.job_choice import choose_jobs
    from auditor.sources.settings import load_settings

    cap = ram_cap(max_ram)
    page = DefaultPage()
    target = target_of(script, choose_jobs(script, job or (), command=command, root=root), command, root)
    baseline = load_settings(target.root).baseline if paths or diff is not None else None
    with live_progress(target.label) as on_progress:
        audit = dry_running.dryrun(
            target.script,
            context.meta[SCRIPT_ARGUMENTS],
            jobs=target.names,
            root=target.root,
            devices=devices,
            nodes=nodes,
            steps=steps,
            backend=backend,
            gpu=gpu,
            python=python,
            timeout=timeout,
            command=command,
            max_ram=cap,
            stand_ins=stand_ins,
            sample=sample,
            writable=writable or (),
            allow_network=allow_network or (),
            whole_epochs=whole_epochs,
            resume=resume,
            resume_args=resume_args,
            paths=paths or (),
            diff=diff,
            baseline=target.root / baseline if baseline else None,
            on_progress=on_progress,
            follow_launch=not context.meta[HAS_DIVIDER],
        )
    deliver_with_page(audit, target.root, format=format, output=output, html=html, fail_on=fail_on, default_page=page)
