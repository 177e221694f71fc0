"""What the commands that run a job share: their options, and the delivery of an audit with its page."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, NoReturn

import typer
from typer.core import TyperCommand

from auditor.cli.default_page import DefaultPage
from auditor.cli.options import one_of, result_file
from auditor.cli.output import deliver
from auditor.model.audit import Audit
from auditor.model.errors import UsageError
from auditor.model.units import parse_size

if TYPE_CHECKING:
    from auditor.sources.settings.jobs import NamedJob

SCRIPT_ARGUMENTS = "script_arguments"
HAS_DIVIDER = "has_divider"

DevicesOption = Annotated[
    int | None, typer.Option("--devices", metavar="N", help="The number of ranks, in place of the script's own.")
]
StepsOption = Annotated[
    int | None,
    typer.Option(
        "--steps", metavar="N", help="Stop after this many optimizer steps. Default: 5, and 3 in an estimate."
    ),
]
BackendOption = Annotated[
    str | None,
    one_of(
        "--backend",
        ("auto", "nvml", "virtual", "cpu"),
        "The default, `auto`, takes the CPU for a CPU job, real GPUs if enough are idle, else virtual ones.",
    ),
]
GpuOption = Annotated[
    str | None,
    typer.Option("--gpu", metavar="NAME", help="The card that virtual GPUs present, such as t4 or 40GiB."),
]
PythonOption = Annotated[
    str | None,
    typer.Option("--python", metavar="EXE", help="The job's interpreter. Default: your environment with torch."),
]
TimeoutOption = Annotated[
    float | None, typer.Option("--timeout", metavar="S", help="End the job after this long. Default: 300.")
]
CommandOption = Annotated[
    str | None, typer.Option("--command", metavar="TEXT", help="Start the job with this command line.")
]
ScriptArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="SCRIPT",
        help=(
            "A Python or shell script, or the name of a job in the settings. "
            "Default: the named jobs, else the script last scanned here, else the only entry point."
        ),
    ),
]
MaxRamOption = Annotated[
    str | None,
    typer.Option(
        "--max-ram",
        metavar="SIZE",
        help="End the job above this, such as 8GiB. Default: 90% of what is free.",
    ),
]
WritableOption = Annotated[
    list[Path] | None,
    typer.Option("--writable", metavar="DIR", help="Let the job really write to this folder. Can be repeated."),
]
AllowNetworkOption = Annotated[
    list[str] | None,
    typer.Option("--allow-network", metavar="HOST", help="Let the job send anything to this host. Can be repeated."),
]
StandInsOption = Annotated[
    bool | None,
    typer.Option(
        "--stand-ins/--no-stand-ins",
        help="Make up weights and data that are missing, and make a model small if it does not fit in RAM.",
    ),
]
SampleOption = Annotated[
    str | None,
    typer.Option(
        "--sample",
        metavar="SHAPES",
        help="One sample of the project's own data set, such as 'float32[3,32,32], int64<10'. Implies --stand-ins.",
    ),
]
DefaultHtmlOption = Annotated[Path | None, result_file("--html", "Where the HTML audit goes. Default: audit.html.")]


class DryRunCommand(TyperCommand):
    """Sets aside what follows `--`, so that its first word is not taken for a SCRIPT that was left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[SCRIPT_ARGUMENTS] = args[end + 1 :]
        ctx.meta[HAS_DIVIDER] = end < len(args)
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- SCRIPT ARGS]"]


class Target(NamedTuple):
    """Named jobs, or else a script."""

    names: list[str]
    script: Path | None
    root: Path

    @property
    def label(self) -> str:
        return self.script.name if self.script else ", ".join(self.names)


def target_of(script: str | None, jobs: Sequence["NamedJob"], command: str | None, root: Path | None) -> Target:
    from auditor.pipeline.dry_running import choose_script
    from auditor.sources.project import find_root

    if jobs:
        return Target([job.name for job in jobs], None, find_root([], root))
    chosen = choose_script(script, command=command, root=root)
    return Target([], chosen, find_root([chosen], root))


def deliver_with_page(
    audit: Audit,
    root: Path,
    *,
    format: str,
    output: Path | None,
    html: Path | None,
    fail_on: str | None,
    default_page: DefaultPage | None = None,
) -> NoReturn:
    from auditor.sources.settings import load_settings

    fail_on = fail_on or load_settings(root).fail_on
    if html is not None or format == "html":
        deliver(audit, format=format, output=output, html=html, fail_on=fail_on)
    with (default_page or DefaultPage()).claimed(output) as page:
        deliver(audit, format=format, output=output, html=page, fail_on=fail_on)


def ram_cap(text: str | None) -> int | None:
    if text is None:
        return None
    size = parse_size(text)
    if size is None:
        raise UsageError(f"`--max-ram` takes a size with a unit, such as 8GiB or 500MB, not `{text}`")
    return size
