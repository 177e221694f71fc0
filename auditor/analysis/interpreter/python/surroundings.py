"""The statements that enclose the code being run, as they are written."""

from collections.abc import Iterator

from auditor.analysis.domain.sites import Site
from auditor.analysis.interpreter.python.machine import Machine
from auditor.sources.python import ir


def body_of(m: Machine, path: str) -> list[ir.Stmt]:
    module = m.store.load(m.project.root / path)
    return module.body if isinstance(module, ir.Module) else []


def statements_around(m: Machine, site: Site) -> Iterator[ir.Node]:
    """Outermost first."""
    level: list[ir.Node] = list(body_of(m, site.path))
    # The span of a compound statement is that of its first line.
    while before := [node for node in level if node.span[:2] <= site.node.span[:2]]:
        yield before[-1]
        level = [part for name in ("body", "handlers", "orelse", "final") for part in getattr(before[-1], name, [])]


def statements_on_the_way(m: Machine) -> Iterator[ir.Node]:
    """Those around the present place, and around each call that led to it."""
    for site in (m.site, *(context.site for context in m.context.outwards() if context.kind == "call")):
        yield from statements_around(m, site)
