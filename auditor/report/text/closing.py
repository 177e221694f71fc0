"""The last lines of a report: what was left out, and the bottom line."""

from auditor.model.audit import Audit
from auditor.report.patch import fixable
from auditor.report.run_facts import ending_of
from auditor.report.summary import gaps_of, summarise
from auditor.report.text.page import STYLES, Page
from auditor.report.wording import count


def write_outcomes(page: Page, audit: Audit) -> None:
    """Each run's own section is long, so several are summed up here."""
    if audit.runs:
        page.line(("Jobs", "bold"))
    width = max((len(run.job or "") for run in audit.runs), default=0)
    for run in audit.runs:
        style = "" if run.outcome == "completed" and run.steps else STYLES["error"]
        page.prose(ending_of(run), lead=["  ", ((run.job or "").ljust(width), "bold"), "  "], style=style)


def write_omissions(page: Page, audit: Audit) -> None:
    for skipped in audit.files.skipped:
        label, style = ("error: cannot read", "error") if skipped.named else ("skipped:", "incomplete")
        lead = [(label, STYLES[style]), (f" {skipped.path}: ", "")]
        page.prose(skipped.reason, lead=lead, hang=["    "])
    for gap in gaps_of(audit):
        page.prose(gap, lead=[("gap:", STYLES["incomplete"]), " "])


def write_unused_suppressions(page: Page, audit: Audit) -> None:
    for unused in audit.unused_suppressions:
        lead = [("unused suppression:", STYLES["note"]), (f" {unused.path}:{unused.line}: ", "")]
        page.prose(unused.message, lead=lead, hang=["    "])


def write_summary(page: Page, audit: Audit) -> None:
    summary = summarise(audit)
    page.prose(summary.scope, lead=[(f"{summary.headline}.", STYLES[summary.tone]), " "], hang=[])
    for caveat in summary.caveats:
        page.prose(caveat, lead=[("incomplete:", STYLES["incomplete"]), " "])
    if sentence := fixable(audit.findings):
        page.prose(sentence)
    if audit.findings:
        page.prose(f"For the background, run `audit explain {audit.findings[0].rule}`.", style="dim")
    elif unresolved := sum(len(job.unresolved) for job in audit.jobs):
        page.prose(f"The scan could not follow {count(unresolved, 'call')}; `audit jobs` has the details.", style="dim")
