"""The list of rules, and one rule in full."""

from collections.abc import Sequence
from itertools import groupby

from auditor.model.audit import RuleText
from auditor.report.text.page import STYLES, Page
from auditor.report.wording import capitalised, count


def render_list(rules: Sequence[RuleText], *, colour: bool = False, width: int | None = None) -> str:
    page = Page(colour=colour, width=width)
    column = max((len(rule.id) for rule in rules), default=0) + 2
    for family, members in groupby(sorted(rules, key=lambda rule: (rule.family, rule.id)), lambda rule: rule.family):
        page.line((family, "bold"))
        for rule in members:
            summary = rule.summary + (" (needs a run)" if rule.run_only else "")
            page.prose(summary, lead=["  ", (rule.id, "cyan"), " " * (column - len(rule.id))])
        page.blank()
    page.prose(f"{count(len(rules), 'rule')}. `audit explain RULE` describes one.")
    return page.text()


def render_explanation(rule: RuleText, *, colour: bool = False, width: int | None = None) -> str:
    page = Page(colour=colour, width=width)
    page.line((rule.id, "bold"), f" ({rule.family}{', needs a run' if rule.run_only else ''})")
    page.prose(capitalised(rule.summary))
    page.blank()
    page.prose(rule.explanation)
    for title, style, code in (("Wrong", STYLES["error"], rule.bad), ("Right", STYLES["clean"], rule.good)):
        if code:
            page.blank()
            page.line((title, style))
            for line in code.split("\n"):
                page.line("    ", line.expandtabs(4))
    sections = (
        ("Fix", rule.fix),
        ("When it is silent", rule.silent),
        ("In a dry run", rule.confirmation),
        ("Sources", "\n".join(rule.sources)),
    )
    for title, text in sections:
        if text:
            page.blank()
            page.line((title, "bold"))
            page.prose(text, lead=["  "])
    return page.text()
