"""The jobs that a scan found: the answer to "why was it silent?"."""

import shlex
from collections.abc import Sequence

from msgspec import to_builtins

from auditor.model.audit import Audit
from auditor.report.cells import by_cell
from auditor.report.job_facts import facts_of, kind_of
from auditor.report.text.closing import write_omissions
from auditor.report.text.page import STYLES, Page
from auditor.report.wording import count
from auditor.sources.settings.jobs import NamedJob

LABEL_WIDTH = 14


def render(audit: Audit, named: Sequence[NamedJob] = (), *, colour: bool = False, width: int | None = None) -> str:
    audit = by_cell(audit)
    page = Page(colour=colour, width=width)
    _write_named(page, named)
    for job in sorted(audit.jobs, key=lambda job: not job.trains):
        page.prose(kind_of(job), lead=[(job.path, "bold"), ": "], hang=["    "])
        for label, lines in facts_of(job):
            for index, line in enumerate(lines):
                page.prose(line, lead=["  ", (("" if index else label).ljust(LABEL_WIDTH), "dim")])
        page.blank()
    write_omissions(page, audit)
    page.blank()
    files, training = count(audit.files.scanned, "file"), sum(job.trains for job in audit.jobs)
    others = len(audit.jobs) - training
    if not audit.files.scanned:
        page.line(("Nothing was scanned.", STYLES["incomplete"]))
    elif training:
        also = f" and {count(others, 'other entry point')}" if others else ""
        page.prose(f"Found {count(training, 'training job')}{also} in {files}.", style="bold")
    else:
        page.prose(f"No training job was found in {files}.", style=STYLES["incomplete"])
        page.prose(
            "Code that no job reaches is checked function by function, with its device and grad mode unknown, so "
            "most rules stay silent there. Scan the script that starts training, or widen `--root` to include it."
        )
    return page.text()


def _write_named(page: Page, named: Sequence[NamedJob]) -> None:
    for job in named:
        page.prose(f"named in the settings; `audit dryrun {job.name}` runs it", lead=[(job.name, "bold"), ": "])
        for key, value in to_builtins(job).items():
            text = shlex.join(value) if key == "args" else str(value).lower() if isinstance(value, bool) else str(value)
            if key != "name":
                page.line("  ", (key.replace("_", "-").ljust(LABEL_WIDTH), "dim"), text)
        page.blank()
