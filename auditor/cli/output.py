"""The options of every command that produces an audit, and the audit's delivery."""

import importlib
import sys
from pathlib import Path
from typing import Annotated, Literal, NoReturn, cast

import typer

from auditor.cli.files import write_atomically
from auditor.cli.options import one_of
from auditor.cli.streams import complain, show, tell, wants_colour, width_of
from auditor.model.audit import Audit
from auditor.model.finding import SEVERITY_ORDER, Severity

# Each module has `render(audit) -> str`, and is imported only when its format is asked for.
FORMATS = {
    "text": "auditor.report.text",
    "json": "auditor.report.json",
    "html": "auditor.report.html",
}

FormatOption = Annotated[str, one_of("--format", FORMATS, "The format of the result.")]
OutputOption = Annotated[
    Path | None, typer.Option("--output", metavar="FILE", help="Write the result here, not to standard output.")
]
HtmlOption = Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Also write the HTML audit here.")]
FailOnOption = Annotated[
    str | None,
    one_of(
        "--fail-on",
        (*SEVERITY_ORDER, "never"),
        "The lowest severity that gives exit status 1. Default: the settings' fail_on, else warning.",
    ),
]


def deliver(
    audit: Audit, *, format: str, output: Path | None, html: Path | None, fail_on: str | None = None
) -> NoReturn:
    """Show or write the audit, and exit with its status: 2 if a file could not be written."""
    failures = []
    if html is not None:
        failures.append(_write(audit, "html", html))
    output_failure = None if output is None else _write(audit, format, output)
    failures.append(output_failure)
    if output is None or output_failure:
        _show(audit, format)

    for failure in filter(None, failures):
        complain(failure)
    if html is not None and not failures[0]:
        tell(f"HTML audit: {html.absolute()}")
    if output is not None and format == "html" and not output_failure and output != html:
        tell(f"HTML audit: {output.absolute()}")
    threshold = cast('Severity | Literal["never"]', fail_on or "warning")
    raise typer.Exit(2 if any(failures) else audit.exit_status(threshold))


def _render(audit: Audit, format: str, **options: object) -> str:
    text: str = importlib.import_module(FORMATS[format]).render(audit, **options)
    return text


def _show(audit: Audit, format: str) -> None:
    if format == "text":
        show(_render(audit, format, colour=wants_colour(sys.stdout), width=width_of(sys.stdout)))
    else:
        show(_render(audit, format), document=True)


def _write(audit: Audit, format: str, path: Path) -> str | None:
    """What went wrong, if anything did."""
    try:
        write_atomically(path, _render(audit, format))
    except OSError as error:
        return f"cannot write {path}: {error.strerror or error}"
    return None
