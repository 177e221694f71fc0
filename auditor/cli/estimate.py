"""`audit estimate`."""

from typing import Annotated

import typer

from auditor.cli.default_page import DefaultPage
from auditor.cli.options import RootOption, split_commas
from auditor.cli.output import FailOnOption, FormatOption, OutputOption
from auditor.cli.progress import live_progress
from auditor.cli.running import (
    HAS_DIVIDER,
    SCRIPT_ARGUMENTS,
    AllowNetworkOption,
    CommandOption,
    DefaultHtmlOption,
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
from auditor.model.errors import UsageError


def estimate(
    context: typer.Context,
    script: ScriptArgument = None,
    job: Annotated[str | None, typer.Option("--job", metavar="NAME", help="A job that the settings name.")] = None,
    devices: Annotated[
        list[str] | None,
        typer.Option(
            "--devices", metavar="N[,N...]", help="GPUs on all nodes. Several are compared. Default: the job's own."
        ),
    ] = None,
    gpu: Annotated[
        str | None,
        typer.Option("--gpu", metavar="NAME", help="The card, such as h100-80gb or 40GiB. Default: a100-80gb."),
    ] = None,
    steps: StepsOption = None,
    python: PythonOption = None,
    timeout: TimeoutOption = None,
    command: CommandOption = None,
    max_ram: MaxRamOption = None,
    stand_ins: StandInsOption = None,
    sample: SampleOption = None,
    writable: WritableOption = None,
    allow_network: AllowNetworkOption = None,
    no_fixes: Annotated[bool, typer.Option("--no-fixes", help="Do not also estimate the job with each fix.")] = False,
    no_corrections: Annotated[
        bool, typer.Option("--no-corrections", help="Count what the CPU's kernels keep, as a virtual dry run does.")
    ] = False,
    root: RootOption = None,
    format: FormatOption = "text",
    output: OutputOption = None,
    html: DefaultHtmlOption = None,
    fail_on: FailOnOption = None,
) -> None:
    """Work out a job's peak GPU memory, at its full size and with no GPU.

    This runs your code. It guards your files against accidents, but is no security sandbox.
    """
    from auditor.pipeline import estimating
    from auditor.pipeline.job_choice import choose_job

    counts, cap = [_count(text) for text in split_commas(devices)], ram_cap(max_ram)
    page = DefaultPage()
    named = choose_job(script, job, command=command, root=root)
    target = target_of(script, [named] if named else [], command, root)
    with live_progress(target.label) as on_progress:
        audit = estimating.estimate(
            target.script,
            context.meta[SCRIPT_ARGUMENTS],
            job=named.name if named else None,
            root=target.root,
            devices=counts,
            gpu=gpu,
            steps=steps,
            python=python,
            timeout=timeout,
            command=command,
            max_ram=cap,
            stand_ins=stand_ins,
            sample=sample,
            writable=writable or (),
            allow_network=allow_network or (),
            fixes=not no_fixes,
            corrections=not no_corrections,
            on_progress=on_progress,
            follow_launch=not context.meta[HAS_DIVIDER],
        )
    deliver_with_page(audit, target.root, format=format, output=output, html=html, fail_on=fail_on, default_page=page)


def _count(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise UsageError(f"`--devices` takes numbers, such as 8 or 2,4,8, not `{text}`") from None
