"""A finding as unformatted text, for the formats that give it one message."""

from auditor.model.finding import Finding
from auditor.report.inert import inert_line
from auditor.report.patch import how_to_apply
from auditor.report.wording import capitalised, spoken

# What the formats call the entry that says an audit is incomplete.
INCOMPLETE = "incomplete-audit"


def lines_of(finding: Finding, *, chain: bool) -> list[str]:
    """The message first. `chain` is for formats that have no place of their own for the related lines."""
    lines = [capitalised(finding.message)]
    lines += [f"Applies: {condition}" for condition in finding.conditions]
    if finding.confidence != "high":
        lines.append(f"Confidence: {finding.confidence}")
    if finding.cost:
        lines.append(f"Cost: {finding.cost}")
    if finding.verdict:
        lines.append(f"Verdict: {spoken(finding.verdict)}")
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
