"""`audit rules`."""

import sys
from typing import Annotated

from auditor.cli.options import one_of
from auditor.cli.streams import show, wants_colour, width_of


def rules(
    format: Annotated[str, one_of("--format", ("text", "json", "markdown"), "The format of the result.")] = "text",
) -> None:
    """List the rules."""
    from auditor.report import json, rule_reference
    from auditor.report.text.rules import render_list
    from auditor.rule.registry import all_rules

    texts = [rule.text for rule in all_rules().values()]
    if format == "json":
        show(json.encode(texts), document=True)
    elif format == "markdown":
        show(rule_reference.render(texts), document=True)
    else:
        show(render_list(texts, colour=wants_colour(sys.stdout), width=width_of(sys.stdout)))
