"""Findings and caveats as unformatted text, for the formats that other programs display."""

from auditor.model.audit import Audit
from auditor.model.finding import Finding
from auditor.report.doubts import confidence_of
from auditor.report.inert import inert_line
from auditor.report.patch import how_to_apply
from auditor.report.run_facts import ending_of, stand_ins_of, title_of
from auditor.report.summary import Omission, caveats_of, omissions_of
from auditor.report.wording import capitalised, in_job, spoken

TOOL = "training-auditor"
# What the formats call the entry that says an audit is incomplete.
INCOMPLETE = "incomplete-audit"
# And the entry that says how a job was run.
RUN = "job-run"


def lines_of(finding: Finding, *, chain: bool) -> list[str]:
    """The message first. `chain` is for formats that have no place of their own for the related lines."""
    lines = [capitalised(finding.message)]
    if finding.cell:
        lines.append(f"In: {finding.cell}")
    lines += [f"Applies: {condition}" for condition in finding.conditions]
    if finding.confidence != "high":
        lines.append(f"Confidence: {confidence_of(finding)}")
    if finding.cost:
        lines.append(f"Cost: {finding.cost}")
    if finding.verdict:
        lines.append(f"Verdict: {spoken(finding.verdict)}{in_job(finding.job)}")
    lines += [f"Evidence: {evidence.text}" for evidence in finding.evidence]
    if finding.fix:
        lines.append(f"Fix: {finding.fix}")
    if finding.patch:
        lines.append(f"Patch: {how_to_apply(finding.patch)}")
    for number, link in enumerate(finding.related if chain else (), 1):
        lines.append(f"({number}) " + (f"{link.path}:{link.line}: " if link.path else "") + link.message)
    return [one_line(line) for line in lines]


def one_line(text: str) -> str:
    return inert_line(text.replace("\n\n", " ").replace("\n", " "))


def reasons_of(audit: Audit) -> list[Omission]:
    """Why the audit is incomplete: the caveats, then their details. Empty if it is complete."""
    caveats = caveats_of(audit)
    return [Omission(f"The audit is incomplete. {' '.join(caveats)}"), *omissions_of(audit)] if caveats else []


def runs_of(audit: Audit) -> list[str]:
    """A paragraph for each run that has a name or stand-ins."""
    return [
        " ".join([f"The {title_of(run)} {ending_of(run)}.", *(f"Stand-in: {each}." for each in stand_ins_of(run))])
        for run in audit.all_runs
        if run.job or run.stand_ins
    ]


def stand_in_path(audit: Audit) -> str:
    """Where to put what has no source line, in a format that needs a path for everything."""
    script = audit.run.script if audit.run else None
    return script or next((job.path for job in audit.jobs if job.trains and job.path), ".")
