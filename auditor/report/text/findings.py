"""One finding, laid out as a compiler's diagnostic."""

from functools import partial

from auditor.model.finding import Finding, Patch
from auditor.report.chain import Sources, frames_of, place_of
from auditor.report.doubts import confidence_of
from auditor.report.patch import diff_of, how_to_apply
from auditor.report.text.frames import FrameWriter
from auditor.report.text.page import GUTTER, STYLES, Page, Piece, width_of
from auditor.report.wording import capitalised, in_job, spoken

DIFF_STYLES = {"-": "red", "+": "green", " ": ""}


def write_finding(page: Page, finding: Finding, sources: Sources) -> None:
    style = STYLES[finding.severity]
    title: list[Piece] = [(f"{finding.severity}[{finding.rule}]", style), (":", "bold"), " "]
    page.prose(capitalised(finding.message), lead=title, hang=["    "], style="bold")

    frames = frames_of(finding, sources, context=1 if len(finding.chain) <= 1 else 0)
    digits = max([2, *(len(str(number)) for frame in frames for number in frame.lines)])
    writer = FrameWriter(page, digits=digits, primary_style=style)
    if finding.path:
        writer.place("-->", place_of(finding))
    for index, frame in enumerate(frames):
        if index or not frame.anchor.primary:
            writer.rule()
            if frame.path:
                writer.place(":::", frame.anchor.place)
        elif frame.lines:
            writer.rule()
        if frame.lines or frame.anchor.message:
            writer.write(frame)
    if frames:
        writer.rule()
    _write_notes(page, finding, " " * (digits + 1))
    if finding.patch:
        _write_patch(page, finding.patch, sources, " " * (digits + 1))


def _write_notes(page: Page, finding: Finding, indent: str) -> None:
    lead = partial(_lead, indent)
    for condition in finding.conditions:
        page.prose(condition, lead=lead("applies"))
    if finding.confidence != "high":
        page.prose(confidence_of(finding), lead=lead("confidence"))
    if finding.cost:
        page.prose(finding.cost, lead=lead("cost"))
    if finding.verdict:
        page.line(*lead("verdict"), (spoken(finding.verdict), STYLES[finding.verdict]), in_job(finding.job))
    for evidence in finding.evidence:
        page.prose(evidence.text, lead=[" " * width_of(lead("")), "- "])
    if finding.fix:
        page.prose(finding.fix, lead=lead("fix"))


def _write_patch(page: Page, patch: Patch, sources: Sources, indent: str) -> None:
    page.prose(how_to_apply(patch), lead=_lead(indent, "patch"))
    for sign, text in diff_of(patch, sources):
        shown = (text, "dim") if sign == "@" else (f"{sign} {text.expandtabs(4)}", DIFF_STYLES[sign])
        page.line(indent, "  ", shown)


def _lead(indent: str, label: str) -> list[Piece]:
    return [indent, ("=", GUTTER), " ", (f"{label}:", "bold"), " "]
