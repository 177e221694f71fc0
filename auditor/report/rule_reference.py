"""The rule reference, in Markdown."""

import re
from collections.abc import Iterable

from auditor.model.audit import RuleText
from auditor.report.markdown.inert import fenced
from auditor.report.wording import capitalised, split_code

_INTRODUCTION = """\
# Rules

`audit rules --format markdown` writes this page from the rules themselves; `audit explain RULE` prints one entry.
`--select` and `--ignore` take a rule's id or a family's name, and `# audit: ignore[rule-id] reason` silences one
finding."""


def render(texts: Iterable[RuleText]) -> str:
    rules = sorted(texts, key=lambda rule: (rule.family, rule.id))
    table = ["| Rule | Family | Raised by | Finds |", "|---|---|---|---|"]
    for rule in rules:
        summary = " ".join(_escaped(rule.summary).split()).replace("|", r"\|")
        table.append(
            f"| [`{rule.id}`](#{rule.id}) | {rule.family} | {'run' if rule.run_only else 'scan'} | {summary} |"
        )
    blocks = [_INTRODUCTION, "\n".join(table), *(block for rule in rules for block in _entry(rule))]
    return "\n\n".join(blocks) + "\n"


def _entry(rule: RuleText) -> list[str]:
    sections = [
        ("**Wrong:**\n\n", _fenced(rule.bad)),
        ("**Right:**\n\n", _fenced(rule.good)),
        ("**Fix.** ", _escaped(rule.fix)),
        ("**When it is silent.** ", _escaped(rule.silent)),
        ("**In a dry run.** ", _escaped(rule.confirmation)),
        ("**Sources:**\n\n", "\n".join(f"- {_source(source)}" for source in rule.sources)),
    ]
    opening = [f"## {rule.id}", _escaped(capitalised(rule.summary)), _escaped(rule.explanation)]
    return opening + [label + body for label, body in sections if body]


def _escaped(text: str) -> str:
    """A rule's own text keeps its paragraphs and its look. `markdown.inert.prose` is for text from users."""
    return "".join(f"`{part}`" if code else re.sub(r"([\\*_<\[])", r"\\\1", part) for part, code in split_code(text))


def _source(source: str) -> str:
    return f"<{source}>" if re.fullmatch(r"https?://[^\s<>]+", source) else _escaped(source)


def _fenced(code: str) -> str:
    return fenced(code, "python") if code else ""
