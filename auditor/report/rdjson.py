"""Reviewdog's diagnostic format. Its columns count UTF-8 bytes, and its messages are posted as Markdown."""

from auditor.model.audit import Audit
from auditor.model.finding import Edit, Finding, Location, Related
from auditor.report.chain import Sources, sources_of
from auditor.report.json import Object, encode
from auditor.report.markdown.inert import prose
from auditor.report.patch import changes_to_offer
from auditor.report.plain import INCOMPLETE, RUN, TOOL, lines_of, reasons_of, runs_of, stand_in_path
from auditor.report.repository_paths import from_the_top

SEVERITIES = {"error": "ERROR", "warning": "WARNING", "note": "INFO"}


def render(audit: Audit) -> str:
    audit = from_the_top(audit)
    sources, stand_in = sources_of(audit), stand_in_path(audit)
    diagnostics = [_diagnostic(finding, sources, stand_in) for finding in audit.findings]
    diagnostics += (_remark(INCOMPLETE, "WARNING", each.text, each.path or stand_in) for each in reasons_of(audit))
    diagnostics += (_remark(RUN, "INFO", text, stand_in) for text in runs_of(audit))
    return encode({"source": {"name": TOOL}, "diagnostics": diagnostics})


def _remark(name: str, severity: str, text: str, path: str) -> Object:
    return {"message": prose(text) or name, "location": {"path": path}, "severity": severity, "code": {"value": name}}


def _diagnostic(finding: Finding, sources: Sources, stand_in: str) -> Object:
    return {
        "message": "\n\n".join(map(prose, lines_of(finding, chain=False))),
        "location": _location(finding.location, sources) if finding.path else {"path": stand_in},
        "severity": SEVERITIES[finding.severity],
        "code": {"value": finding.rule},
        "related_locations": [
            {"message": prose(link.message), "location": _location(link, sources)}
            for link in finding.related
            if link.path
        ],
        "suggestions": _suggestions(finding, sources),
    }


def _suggestions(finding: Finding, sources: Sources) -> list[Object]:
    """A suggestion is accepted alone and has no path, so only a whole fix in the finding's own file is offered."""
    changes = changes_to_offer(finding.patch, sources)
    if not finding.patch or not changes or len(changes) > 1 or changes[0].path != finding.path:
        return []
    edit, *others = finding.patch.edits
    if not others and edit.line == edit.end_line:
        return [{"range": _range(edit, sources), "text": edit.text}]
    return [{"range": _lines(changes[0].first, changes[0].last), "text": "\n".join(changes[0].new)}]


def _location(at: Location | Related, sources: Sources) -> Object:
    return {"path": at.path, "range": _range(at, sources)}


def _range(at: Location | Related | Edit, sources: Sources) -> Object:
    """Whole lines, unless the audit has the text that turns both columns into bytes."""
    source = sources.get(at.path, {})
    if at.column is None or at.end_column is None or at.line not in source or at.end_line not in source:
        return _lines(at.line, at.end_line)
    return {"start": _position(source, at.line, at.column), "end": _position(source, at.end_line, at.end_column)}


def _lines(first: int, last: int) -> Object:
    return {"start": {"line": first}, "end": {"line": last}}


def _position(source: dict[int, str], line: int, column: int) -> Object:
    return {"line": line, "column": len(source[line][: column - 1].encode(errors="replace")) + 1}
