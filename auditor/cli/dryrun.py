"""`audit dryrun`."""

from typing import Annotated

import typer

from auditor.cli.default_page import DefaultPage
from auditor.cli.options import RootOption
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
)


def dryrun(
    context: typer.Context,
    script: ScriptArgument = None,
    devices: DevicesOption = None,
    nodes: Annotated[
        int | None,
        typer.Option("--nodes", metavar="N", help="Play this many nodes. --devices counts the ranks of them all."),
    ] = None,
    steps: StepsOption = 5,
    backend: BackendOption = "auto",
    python: PythonOption = None,
    timeout: TimeoutOption = 300,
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
        bool, typer.Option("--whole-epochs", help="Do not end the first epoch early to reach validation and a save.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Start the job a second time, on the files that it saved.")
    ] = False,
    resume_args: Annotated[
        str | None,
        typer.Option("--resume-args", metavar="TEXT", help="More arguments for that second pass. Implies --resume."),
    ] = None,
) -> None:
    """Run a training script for a few steps, and confirm or refute what the scan finds.

    This runs your code. It guards your files against accidents, but is no security sandbox.
    """
    from auditor.pipeline import dry_running

    cap = ram_cap(max_ram)
    page = DefaultPage()
    script = dry_running.choose_script(script, command=command, root=root)
    with live_progress(script.name) as on_progress:
        audit = dry_running.dryrun(
            script,
            context.meta[SCRIPT_ARGUMENTS],
            root=root,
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
            on_progress=on_progress,
            follow_launch=not context.meta[HAS_DIVIDER],
        )
    deliver_with_page(
        audit, script, root=root, format=format, output=output, html=html, fail_on=fail_on, default_page=page
    )
