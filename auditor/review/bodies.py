"""The Markdown of inline comments and of the summary."""

import re
from typing import NamedTuple
from urllib.parse import quote

from msgspec.structs import replace

from auditor.model.audit import Audit
from auditor.model.finding import Finding, Related
from auditor.report.chain import Sources
from auditor.report.markdown.coverage import coverage_blocks
from auditor.report.markdown.findings import bullets, described, place, sentence
from auditor.report.markdown.inert import code, fenced, prose
from auditor.report.plain import runs_of
from auditor.report.summary import summarise
from auditor.report.wording import count, shortened
from auditor.review.markers import SUMMARY_MARKER

# In bytes. GitHub's limit is 65,536 characters, and a comment needs room for its marker and for "Fixed".
LONGEST_COMMENT = 45_000
LONGEST_SUMMARY = 60_000
LONGEST_SUGGESTION = 10_000
LONGEST_NOTE = 300
LONGEST_RUN = 2000

_SUGGESTION = re.compile(r"^```suggestion.*$", re.MULTILINE)


class Entry(NamedTuple):
    finding: Finding
    # Why it has no inline comment, if it has none.
    unplaced: str | None = None


def comment_text(finding: Finding, sources: Sources, suggestion: str = "") -> str:
    text = _fitted(_described(finding, sources, diff=not suggestion), LONGEST_COMMENT - len(suggestion.encode()))
    return f"{text}\n\n{suggestion}" if suggestion else text


def suggestion_block(lines: list[str], tag: str | None) -> str:
    """Empty if the lines cannot be offered."""
    block = fenced("\n".join(lines), tag) if tag else ""
    return block if len(block.encode()) <= LONGEST_SUGGESTION else ""


def fixed_text(text: str, audit: Audit) -> str:
    """The comment is kept, folded, but its suggestion can no longer be applied."""
    state = "Fixed or suppressed" if audit.suppressed else "Fixed"
    return "\n\n".join(
        (
            f"**{state}.** The audit of {_commit(audit)} no longer reports this.",
            "<details><summary>The finding</summary>",
            _SUGGESTION.sub("```python", text),
            "</details>",
        )
    )


def summary_text(
    audit: Audit,
    entries: list[Entry],
    sources: Sources,
    *,
    files_url: str,
    fixed: int,
    notes: list[str],
    unused: list[Related],
) -> str:
    """`notes` are sentences, and `unused` the suppression comments of the change that silence nothing."""
    summary = summarise(audit)
    if entries:
        headline = f"{count(len(entries), 'finding')} in this change"
    elif summary.caveats or notes:
        headline = "no findings in this change, but the review is incomplete"
    else:
        headline = "no findings in this change"
    scope = [f"Audited {_commit(audit)}.", sentence(summary.scope)]
    if elsewhere := len(audit.findings) - len(entries) + len(audit.known):
        scope.append(f"{count(elsewhere, 'other finding is', 'other findings are')} not part of this change.")
    if fixed:
        scope.append(f"{count(fixed, 'earlier finding is', 'earlier findings are')} fixed.")
    blocks = [SUMMARY_MARKER, f"### training-auditor: {headline}", " ".join(filter(None, scope))]
    blocks.append(bullets([prose(shortened(note, LONGEST_NOTE)) for note in notes]))
    blocks += coverage_blocks(audit, unused, longest=LONGEST_NOTE)
    blocks.append(bullets([prose(shortened(text, LONGEST_RUN)) for text in runs_of(audit)]))
    text = _fitted("\n\n".join(filter(None, blocks)), LONGEST_SUMMARY // 3)
    room = LONGEST_SUMMARY - len(text.encode())
    return "\n\n".join((text, *_listed(entries, sources, f"{files_url}/{audit.commit}", room)))


def _described(finding: Finding, sources: Sources, *, diff: bool = True) -> str:
    """The patch's title would repeat the rule's advice, and the edit itself follows."""
    if finding.fix and finding.patch:
        finding = replace(finding, patch=replace(finding.patch, title=""))
    return described(finding, sources, diff=diff)


def _listed(entries: list[Entry], sources: Sources, commit_url: str, room: int) -> list[str]:
    """Every finding gets its line before any gets its details."""
    lines: list[str] = []
    for entry in entries:
        line = _line(entry, commit_url)
        if (room := room - len(line.encode()) - 1) < 0:
            lines.append(f"- {count(len(entries) - len(lines), 'more finding')}: {code('audit report')} shows them all")
            break
        lines.append(line)
    blocks = ["\n".join(lines)] if lines else []
    for number, (finding, unplaced) in enumerate(entries, 1):
        if unplaced and room > 0:
            block = f"<details><summary>Finding {number}</summary>\n\n{_described(finding, sources)}\n\n</details>"
            if (room := room - len(block.encode()) - 2) >= 0:
                blocks.append(block)
    return blocks


def _line(entry: Entry, commit_url: str) -> str:
    finding = entry.finding
    where = f" at [{place(finding.path, finding.line)}]({commit_url}/{quote(finding.path)}#L{finding.line})"
    verdict = " Confirmed by a dry run." if finding.verdict == "confirmed" else ""
    return (
        f"1. **{finding.severity.capitalize()}**{where if finding.path else ''}: "
        f"{sentence(shortened(finding.message, LONGEST_NOTE))} ({code(shortened(finding.rule, 100))}){verdict}"
        + (f" *No inline comment: {entry.unplaced}.*" if entry.unplaced else "")
    )


def _commit(audit: Audit) -> str:
    return code((audit.commit or "")[:10])


def _fitted(text: str, room: int) -> str:
    """Cut between paragraphs, since a cut inside a code span would set its text free."""
    if len(text.encode()) <= room:
        return text
    kept = text.encode()[:room].decode(errors="ignore").rpartition("\n\n")[0]
    return f"{kept}\n\nThe rest did not fit. {code('audit report')} shows it."
