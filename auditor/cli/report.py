"""`audit report`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from auditor.cli.options import one_of
from auditor.cli.output import THRESHOLDS, FormatOption, HtmlOption, OutputOption, deliver
from auditor.model.errors import UsageError


def report(
    saved: Annotated[
        Path, typer.Argument(metavar="AUDIT.json", readable=False, help="An audit saved with --format json.")
    ],
    format: FormatOption = "text",
    output: OutputOption = None,
    html: HtmlOption = None,
    fail_on: Annotated[
        str | None, one_of("--fail-on", THRESHOLDS, "The lowest severity that gives exit status 1. Default: warning.")
    ] = None,
) -> None:
    """Render a saved audit again, in any format. The project's files are not needed."""
    from auditor.sources.saved_audit import load_audit

    for flag, path in (("--output", output), ("--html", html)):
        if path is not None and os.path.realpath(path) == os.path.realpath(saved):
            raise UsageError(f"`{flag}` would replace {saved}, the audit that is being read")
    deliver(load_audit(saved, outside_root=True), format=format, output=output, html=html, fail_on=fail_on)
