"""Finds `# audit: ignore[rule-id] reason` comments and the lines that each covers."""

import libcst as cst

from auditor.sources.ignore_comments import ignored_in
from auditor.sources.python import ir
from auditor.sources.python.spans import Spans

_CLAUSES = (cst.BaseCompoundStatement, cst.Else, cst.ExceptHandler, cst.ExceptStarHandler, cst.Finally, cst.MatchCase)


def find_suppressions(spans: Spans) -> list[ir.Suppression]:
    comments = [(line, *ignored) for line, text in spans.comments() for ignored in ignored_in(text)]
    statements = _statement_lines(spans) if comments else []
    return [ir.Suppression(line, rules, reason, *_covered(line, statements)) for line, rules, reason in comments]


def _statement_lines(spans: Spans) -> list[tuple[int, int]]:
    """The first and last line of every simple statement and header, in order. Decorators are part of a header."""
    lines = []
    for node in spans.nodes():
        if isinstance(node, cst.BaseSmallStatement):
            first, _, last, _ = spans.of(node)
        elif isinstance(node, _CLAUSES):
            first, _, last, _ = spans.header(node)
            if isinstance(node, cst.FunctionDef | cst.ClassDef) and node.decorators:
                first = spans.of(node.decorators[0])[0]
        else:
            continue
        lines.append((first, last))
    return sorted(lines)


def _covered(comment_line: int, statements: list[tuple[int, int]]) -> tuple[int, int]:
    line = next((max(first, comment_line) for first, last in statements if last >= comment_line), comment_line)
    # `if a: b` and `a; b` put several statements on one line.
    sharing = [(first, last) for first, last in statements if first <= line <= last] or [(line, line)]
    return sharing[0][0], max(last for _, last in sharing)
