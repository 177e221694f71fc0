"""SARIF 2.1.0. A chain of evidence becomes a code flow."""

from urllib.parse import quote

from auditor.model.audit import Audit, RuleText
from auditor.model.finding import Edit, Finding, Location, Patch, Related
from auditor.report.json import Object, encode
from auditor.report.plain import INCOMPLETE, RUN, TOOL, lines_of, one_line, reasons_of, runs_of, stand_in_path
from auditor.report.repository_paths import from_the_top
from auditor.report.summary import failures_of
from auditor.report.wording import capitalised, shortened

SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
# GitHub computes `primaryLocationLineHash` itself, and warns about any other value under that name.
FINGERPRINT_KEY = "trainingAuditor/v1"
LONGEST_DESCRIPTION = 1024


def render(audit: Audit) -> str:
    audit = from_the_top(audit)
    # Severity and confidence belong to findings, so a rule takes those of its first, which is its gravest.
    first = {finding.rule: finding for finding in reversed(audit.findings)}
    indexes = {rule: index for index, rule in enumerate(sorted(first))}
    rules = [_rule(first[rule], audit.rules.get(rule)) for rule in indexes]
    stand_in = stand_in_path(audit)
    run = {
        "tool": {"driver": {"name": TOOL, "version": audit.version, "rules": rules}},
        "invocations": [_invocation(audit)],
        "columnKind": "unicodeCodePoints",
        "results": [_result(finding, indexes[finding.rule], stand_in) for finding in audit.findings],
    }
    return encode({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]})


def _rule(finding: Finding, text: RuleText | None) -> Object:
    summary = capitalised((text.summary if text else "") or finding.rule)
    explanation = (text.explanation if text else "") or summary
    parts = (("Fix: ", text.fix), ("Wrong:\n", text.bad), ("Right:\n", text.good)) if text else ()
    return {
        "id": finding.rule,
        "shortDescription": _message(shortened(summary, LONGEST_DESCRIPTION)),
        "fullDescription": _message(shortened(explanation, LONGEST_DESCRIPTION)),
        "help": _message("\n\n".join([explanation, *(label + part for label, part in parts if part)])),
        "defaultConfiguration": {"level": finding.severity},
        "properties": {"precision": finding.confidence, "tags": [text.family] if text else []},
    }


def _invocation(audit: Audit) -> Object:
    failed = bool(failures_of(audit))
    notifications: list[Object] = [
        {
            "descriptor": {"id": INCOMPLETE},
            "level": "error" if failed else "warning",
            "message": _message(one_line(reason.text)),
            "locations": [{"physicalLocation": {"artifactLocation": _artifact(reason.path)}}] if reason.path else [],
        }
        for reason in reasons_of(audit)
    ]
    notifications += (
        {"descriptor": {"id": RUN}, "level": "note", "message": _message(one_line(text))} for text in runs_of(audit)
    )
    return {"executionSuccessful": not failed, "toolExecutionNotifications": notifications}


def _result(finding: Finding, rule_index: int, stand_in: str) -> Object:
    at = finding.location if finding.path else Location(stand_in)
    result: Object = {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": _message("\n".join(lines_of(finding, chain=False))),
        "locations": [_location(Related.at(at, ""))],
        "properties": {"confidence": finding.confidence, "origin": finding.origin, "verdict": finding.verdict},
    }
    if finding.fingerprint:
        result["partialFingerprints"] = {FINGERPRINT_KEY: finding.fingerprint}
    if finding.chain:
        steps = [{"location": _location(link), "executionOrder": order} for order, link in enumerate(finding.chain)]
        result["codeFlows"] = [{"threadFlows": [{"locations": steps}]}]
    if finding.repeats:
        result["relatedLocations"] = [{"id": index, **_location(at)} for index, at in enumerate(finding.repeats)]
    if finding.patch:
        result["fixes"] = [_fix(finding.patch)]
    return result


def _fix(patch: Patch) -> Object:
    replacements: dict[str, list[Object]] = {}
    for edit in sorted(set(patch.edits)):
        replacement: Object = {"deletedRegion": _region(edit), "insertedContent": {"text": edit.text}}
        replacements.setdefault(edit.path, []).append(replacement)
    changes = [{"artifactLocation": _artifact(path), "replacements": each} for path, each in replacements.items()]
    return {"description": _message(patch.title), "artifactChanges": changes, "properties": {"safe": patch.safe}}


def _location(at: Related) -> Object:
    location: Object = {"message": _message(one_line(at.message))} if at.message else {}
    if at.path:
        location["physicalLocation"] = {"artifactLocation": _artifact(at.path), "region": _region(at)}
    return location


def _artifact(path: str) -> Object:
    return {"uri": quote(path, errors="backslashreplace"), "uriBaseId": "%SRCROOT%"}


def _region(at: Related | Edit) -> Object:
    region = {"startLine": at.line, "startColumn": at.column, "endLine": at.end_line, "endColumn": at.end_column}
    return {name: number for name, number in region.items() if number is not None}


def _message(text: str) -> Object:
    """In a message `{0}` is a placeholder and `[text](target)` a link, and quoted code can look like either."""
    if "](" in text:
        text = text.replace("\\", "\\\\").replace("[", r"\[").replace("]", r"\]")
    return {"text": text.replace("{", "{{").replace("}", "}}")}
