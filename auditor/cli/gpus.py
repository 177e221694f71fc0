"""`audit gpus`."""

from pathlib import Path
from typing import Annotated

import typer

from auditor.cli.output import FailOnOption, FormatOption, HtmlOption, OutputOption, deliver


def gpus(
    saved: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="FILE",
            readable=False,
            help="Read saved nvidia-smi output, not this machine's driver. `-` is standard input.",
        ),
    ] = None,
    format: FormatOption = "text",
    output: OutputOption = None,
    html: HtmlOption = None,
    fail_on: FailOnOption = None,
) -> None:
    """Show who holds memory on which GPU, and which of it is lost to stray contexts."""
    from auditor.pipeline import gpu_listing

    deliver(gpu_listing.gpus(saved), format=format, output=output, html=html, fail_on=fail_on)
