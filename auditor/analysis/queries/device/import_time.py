"""CUDA calls that importing a package causes, whoever imports it."""

from collections.abc import Iterator

from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.device import CudaUsed
from auditor.analysis.timeline.timeline import Timeline, runs_on_import
from auditor.frameworks.conventions import TEST_FILE_PATH
from auditor.model.finding import Location
from auditor.sources.python import ir


def importing_line(event: Event) -> Location:
    """The statement at the top of a file, in a class body or in a default that leads to the event."""
    at = event.at
    for context in event.context.outwards():
        if context.kind in ("import", "class", "default", "script", "library"):
            break
        if context.kind == "call" and not isinstance(context.site.node, ir.FunctionDef | ir.Opaque):
            at = context.site.location
    return at


def uses_in_packages(timeline: Timeline) -> Iterator[CudaUsed]:
    """The costliest call behind each such line."""
    by_line: dict[tuple[str, int], CudaUsed] = {}
    for use in sorted(timeline.of(CudaUsed), key=lambda use: not use.allocates):
        if use.context.nearest("import") and runs_on_import(use) and use.unselected.is_plausible:
            at = importing_line(use)
            if at.path in timeline.packaged and not TEST_FILE_PATH.search(at.path):
                by_line.setdefault((at.path, at.line), use)
    return iter(by_line.values())
