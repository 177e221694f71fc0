"""What `audit fix` says that it did."""

from typing import NamedTuple

from auditor.model.audit import Audit
from auditor.model.finding import Finding
from auditor.report.inert import inert_line
from auditor.report.wording import count


class FixReport(NamedTuple):
    outcome: str
    fixed: list[Finding]
    refused: list[tuple[Finding, str]]
    objections: list[str]
    differences: list[str]
    # Whether the unsafe fixes were asked for.
    unsafe: bool = False


def render(report: FixReport, audit: Audit) -> str:
    """`audit` is the scan of the files as they are now."""
    verb = {"applied": "fixed", "planned": "would fix"}.get(report.outcome, "tried")
    lines = [f"{verb} {_name(finding)}: {finding.patch.title}" for finding in report.fixed if finding.patch]
    lines += (f"not fixed {_name(finding)}: {why}" for finding, why in report.refused)
    if report.differences:
        lines += ["", "Dry runs before and after:", *(f"  {line}" for line in report.differences)]
    if report.objections:
        what = "could not be verified" if report.outcome == "unverifiable" else "did not hold"
        lines += ["", f"The fixes {what}, so the files are as they were:", *(f"  {line}" for line in report.objections)]
    lines += [*([""] if lines else []), " ".join(_closing(report, audit))]
    lines += (f"incomplete: {skipped.path} was skipped: {skipped.reason}" for skipped in audit.files.skipped)
    lines += (f"incomplete: {gap}" for gap in audit.gaps)
    return "".join(f"{inert_line(line)}\n" for line in lines)


def _name(finding: Finding) -> str:
    return f"{finding.path}:{finding.line} [{finding.rule}]"


def _closing(report: FixReport, audit: Audit) -> list[str]:
    fixed = report.fixed if report.outcome in ("applied", "planned") else []
    files = count(len({edit.path for finding in fixed if finding.patch for edit in finding.patch.edits}), "file")
    verb = "Fixed" if report.outcome == "applied" else "Would fix"
    sentences = [f"{verb} {count(len(fixed), 'finding')} in {files}." if fixed else "Nothing was changed."]
    left = [finding for finding in audit.findings if report.outcome != "planned" or finding not in fixed]
    if left:
        sentences.append(
            f"{count(len(left), 'finding')} left; `audit scan` shows {'it' if len(left) == 1 else 'them'}."
        )
    elif audit.files.scanned:
        sentences.append(f"No finding {'would be' if fixed and report.outcome == 'planned' else 'is'} left.")
    waiting = sum(bool(finding.patch and not finding.patch.safe) for finding in left)
    if waiting and not report.unsafe:
        sentences.append(f"`--unsafe` fixes {waiting} more.")
    return sentences
