"""The report for a terminal or a log."""

from auditor.model.audit import Audit
from auditor.report.cells import by_cell
from auditor.report.chain import sources_of
from auditor.report.text.closing import write_omissions, write_outcomes, write_summary, write_unused_suppressions
from auditor.report.text.estimates import write_estimates
from auditor.report.text.findings import write_finding
from auditor.report.text.page import Page
from auditor.report.text.run import write_run


def render(audit: Audit, *, colour: bool = False, width: int | None = None) -> str:
    audit = by_cell(audit)
    page = Page(colour=colour, width=width)
    sources = sources_of(audit)
    for finding in audit.findings:
        write_finding(page, finding, sources)
        page.blank()
    for run in audit.all_runs:
        write_run(page, run, launched=audit.command != "gpus", brief=bool(audit.runs))
        page.blank()
    if any(estimate.peak for estimate in audit.estimates):
        write_estimates(page, audit.estimates)
    write_outcomes(page, audit)
    write_omissions(page, audit)
    write_unused_suppressions(page, audit)
    page.blank()
    write_summary(page, audit)
    return page.text()
