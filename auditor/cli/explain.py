"""`audit explain`."""

import sys
from typing import Annotated

import typer

from auditor.cli.streams import show, wants_colour, width_of


def explain(rule: Annotated[str, typer.Argument(metavar="RULE", help="A rule's id, from `audit rules`.")]) -> None:
    """Explain one rule: the harm, an example, the fix, and when it stays silent."""
    from auditor.report.text.rules import render_explanation
    from auditor.rule.registry import find_rule

    show(render_explanation(find_rule(rule).text, colour=wants_colour(sys.stdout), width=width_of(sys.stdout)))
