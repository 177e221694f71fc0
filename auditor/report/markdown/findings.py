"""One finding, as a review comment or a section of a summary."""

from auditor.model.audit import Audit
from auditor.model.finding import Finding, Patch
from auditor.report.chain import Sources, sources_of
from auditor.report.doubts import doubts_of
from auditor.report.markdown.inert import code, fenced, prose
from auditor.report.patch import diff_of, how_to_apply
from auditor.report.wording import capitalised, in_job, shortened, spoken

LONGEST_TEXT = 1000
LONGEST_QUOTE = 160
MOST_ITEMS = 20
MOST_DIFF_LINES = 40


def finding_markdown(finding: Finding, audit: Audit, *, diff: bool = True) -> str:
    """The message, cost, chain of evidence, conditions, verdict and fix. A comment that offers the patch as a
    suggestion turns `diff` off."""
    return described(finding, sources_of(audit), diff=diff)


def described(finding: Finding, sources: Sources, *, diff: bool = True) -> str:
    tags = [code(shortened(finding.rule, LONGEST_QUOTE))]
    if finding.path:
        tags.append(f"at {place(finding.path, finding.line)}")
    if finding.cell:
        tags.append(f"({finding.cell})")
    if finding.confidence != "high":
        tags.append(f"({finding.confidence} confidence)")
    blocks = [f"**{finding.severity.capitalize()}:** {sentence(finding.message)}", " ".join(tags)]
    if finding.cost:
        blocks.append(f"**Cost:** {sentence(finding.cost)}")
    if finding.chain:
        blocks += ["**How it happens:**", _chain(finding, sources)]
    elif quote := _quote(sources, finding.path, finding.line):
        blocks.append(fenced(quote, "python"))
    if finding.repeats:
        blocks += ["**Also at:**", bullets([place(at.path, at.line) for at in finding.repeats])]
    if finding.conditions:
        blocks.append(f"**Applies:** {sentence('; '.join(finding.conditions))}")
    if finding.doubts:
        blocks.append(f"**Doubts:** {sentence(doubts_of(finding))}")
    if finding.verdict or finding.evidence:
        verdict = prose(shortened(spoken(finding.verdict or "") + in_job(finding.job), LONGEST_QUOTE))
        blocks.append(f"**Verdict:** {verdict}" if finding.verdict else "**Observed:**")
        blocks.append(bullets([sentence(evidence.text) for evidence in finding.evidence]))
    if finding.fix:
        blocks.append(f"**Fix:** {sentence(finding.fix)}")
    if finding.patch:
        blocks.append(sentence(how_to_apply(finding.patch)))
        blocks.append(_diff(finding.patch, sources) if diff else "")
    return "\n\n".join(filter(None, blocks))


def sentence(text: str) -> str:
    return prose(capitalised(shortened(text, LONGEST_TEXT)))


def place(path: str, line: int) -> str:
    return code(f"{shortened(path, LONGEST_TEXT)}:{line}")


def bullets(items: list[str]) -> str:
    more = [f"and {len(items) - MOST_ITEMS:,} more"] if len(items) > MOST_ITEMS else []
    return "\n".join(f"- {item}" for item in (*items[:MOST_ITEMS], *more))


def _chain(finding: Finding, sources: Sources) -> str:
    """A long chain loses its middle: the fault is usually at its end."""
    left_out = len(finding.chain) - MOST_ITEMS
    middle = range(MOST_ITEMS // 2, MOST_ITEMS // 2 + left_out) if left_out > 1 else range(0)
    items = []
    for index, link in enumerate(finding.chain):
        if index not in middle:
            where = place(link.path, link.line) if link.path else ""
            label = " ".join(filter(None, (where, prose(shortened(link.message, LONGEST_TEXT)))))
            quote = _quote(sources, link.path, link.line)
            items.append(f"{label}<br>{code(quote)}" if quote else label)
        elif index == middle.start:
            items.append(f"({left_out:,} more steps)")
    return "\n".join(f"{number}. {item}" for number, item in enumerate(items, 1))


def _quote(sources: Sources, path: str, line: int) -> str:
    return shortened(sources.get(path, {}).get(line, "").strip(), LONGEST_QUOTE)


def _diff(patch: Patch, sources: Sources) -> str:
    lines = [f"@@ {text} @@" if sign == "@" else sign + text for sign, text in diff_of(patch, sources)]
    if len(lines) > MOST_DIFF_LINES:
        lines[MOST_DIFF_LINES:] = ["@@ the rest is left out @@"]
    return fenced("\n".join(lines), "diff") if lines else ""
