"""GitLab's Code Quality report."""

from auditor.model.audit import Audit
from auditor.model.finding import Finding
from auditor.report.json import Object, encode
from auditor.report.markdown.inert import prose
from auditor.report.plain import INCOMPLETE, RUN, lines_of, one_line, reasons_of, runs_of, stand_in_path
from auditor.report.repository_paths import from_the_top
from auditor.sources.python.outline import digest

SEVERITIES = {"error": "critical", "warning": "major", "note": "info"}


def render(audit: Audit) -> str:
    """The report is a bare list, so what makes an audit incomplete is listed as entries too."""
    audit = from_the_top(audit)
    stand_in = stand_in_path(audit)
    entries = [_finding(finding, stand_in) for finding in audit.findings]
    entries += (_remark(INCOMPLETE, "minor", reason.text, reason.path or stand_in) for reason in reasons_of(audit))
    entries += (_remark(RUN, "info", text, stand_in) for text in runs_of(audit))
    return encode(entries)


def _remark(name: str, severity: str, text: str, path: str) -> Object:
    return {
        "check_name": name,
        "description": one_line(text),
        "fingerprint": digest(text),
        "severity": severity,
        "location": {"path": path, "lines": {"begin": 1}},
    }


def _finding(finding: Finding, stand_in: str) -> Object:
    message, *details = lines_of(finding, chain=True)
    return {
        "check_name": finding.rule,
        "description": message + "".join(f" ({one_line(condition)})" for condition in finding.conditions),
        "content": {"body": "\n\n".join(map(prose, details))},
        # GitLab merges entries with equal fingerprints, empty ones included.
        "fingerprint": finding.fingerprint or digest(f"{finding.rule} {finding.location} {message}"),
        "severity": SEVERITIES[finding.severity],
        "location": {"path": finding.path or stand_in, "lines": {"begin": finding.line, "end": finding.end_line}},
    }
