"""Workflow commands, which GitHub Actions shows as annotations."""

from auditor.model.audit import Audit
from auditor.model.finding import SEVERITY_ORDER, Finding
from auditor.report.inert import inert, inert_in_log
from auditor.report.plain import INCOMPLETE, RUN, lines_of, one_line, reasons_of, runs_of
from auditor.report.repository_paths import from_the_top
from auditor.report.summary import summarise
from auditor.report.wording import shortened

LEVELS = {"error": "error", "warning": "warning", "note": "notice"}
LONGEST_MESSAGE = 4000


def render(audit: Audit) -> str:
    """A step keeps only ten annotations of each level, so the caveats come first and then the gravest findings."""
    audit = from_the_top(audit)
    summary = summarise(audit)
    lines = []
    if reasons := [reason.text for reason in reasons_of(audit)]:
        lines.append(_command("warning", {"title": INCOMPLETE}, "\n".join(map(one_line, reasons))))
    if runs := runs_of(audit):
        lines.append(_command("notice", {"title": RUN}, "\n".join(map(one_line, runs))))
    lines += map(_annotation, sorted(audit.findings, key=lambda finding: SEVERITY_ORDER.index(finding.severity)))
    for unused in audit.unused_suppressions:
        place: dict[str, object] = {"title": "unused-suppression", "file": unused.path, "line": unused.line}
        lines.append(_command("notice", place, one_line(unused.message)))
    lines.append(inert_in_log(one_line(f"{summary.headline}. {summary.scope}")).rstrip())
    return "".join(f"{line}\n" for line in lines)


def _annotation(finding: Finding) -> str:
    properties: dict[str, object] = {"title": finding.rule}
    if finding.path:
        properties |= {"file": finding.path, "line": finding.line, "endLine": finding.end_line}
        if finding.line == finding.end_line:
            properties |= {"col": finding.column, "endColumn": finding.end_column}
    # The log shows the message without its properties, so the place is repeated there.
    where = [one_line(f"At {finding.path}:{finding.line}")] if finding.path else []
    message, *details = lines_of(finding, chain=True)
    return _command(LEVELS[finding.severity], properties, "\n".join([message, *where, *details]))


def _command(level: str, properties: dict[str, object], message: str) -> str:
    listed = ",".join(
        f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}" for name, value in properties.items()
    )
    return f"::{level} {listed}::{_escaped(shortened(message, LONGEST_MESSAGE))}"


def _escaped(text: str) -> str:
    """A carriage return needs no escape, as `inert` spells it out."""
    return inert(text).replace("%", "%25").replace("\n", "%0A")
