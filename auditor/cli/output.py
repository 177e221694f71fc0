"""The options of every command that produces an audit, and the audit's delivery."""

import importlib
import os
import sys
from pathlib import Path
from typing import Annotated, Literal, NoReturn, cast

import typer

from auditor import report
from auditor.cli.options import one_of, result_file
from auditor.cli.overwriting import why_not_to_replace
from auditor.cli.streams import complain, show, tell, wants_colour, width_of
from auditor.model.audit import Audit
from auditor.model.finding import SEVERITY_ORDER, Severity
from auditor.report.summary import failures_of
from auditor.sources.files.writing import write_atomically

FORMATS = {name: f"auditor.report.{name}" for name in report.FORMATS}
THRESHOLDS = (*SEVERITY_ORDER, "never")

FormatOption = Annotated[str, one_of("--format", FORMATS, "The format of the result.")]
OutputOption = Annotated[Path | None, result_file("--output", "Write the result here, not to standard output.")]
HtmlOption = Annotated[Path | None, result_file("--html", "Also write the HTML audit here.")]
FailOnOption = Annotated[
    str | None,
    one_of(
        "--fail-on",
        THRESHOLDS,
        "The lowest severity that gives exit status 1. Default: the settings' fail_on, else warning.",
    ),
]


def deliver(
    audit: Audit, *, format: str, output: Path | None, html: Path | None, fail_on: str | None = None
) -> NoReturn:
    """Show or write the audit, and exit with its status: 2 if a file could not be written."""
    html_failure = output_failure = None
    if html is not None:
        html_failure = _write(audit, "html", html)
    if output is not None:
        shared = html is not None and os.path.realpath(html) == os.path.realpath(output)
        if shared and format != "html":
            output_failure = f"cannot write {output}: the HTML audit goes to the same file"
        else:
            output_failure = _write(audit, format, output)
    on_screen = output is None or output_failure is not None
    if on_screen:
        _show(audit, format)

    # Whoever does not see the text report must still learn why the audit failed.
    explanations = [] if on_screen and format == "text" else failures_of(audit)
    for failure in filter(None, (*explanations, html_failure, output_failure)):
        complain(failure)
    pages = (None if html_failure else html, output if format == "html" and not output_failure else None)
    for page in dict.fromkeys(page.absolute() for page in pages if page):
        tell(f"HTML audit: {page}")
    threshold = cast('Severity | Literal["never"]', fail_on or "warning")
    raise typer.Exit(2 if html_failure or output_failure else audit.exit_status(threshold))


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
        if reason := why_not_to_replace(path):
            return f"cannot write {path}: {reason}"
        write_atomically(path, _render(audit, format))
    except OSError as error:
        return f"cannot write {path}: {error.strerror or error}"
    return None
