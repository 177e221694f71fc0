"""Names the places in a notebook as its reader sees them: by cell, and by line within the cell."""

from collections.abc import Iterator
from typing import TypeVar

from msgspec.structs import replace

from auditor.model.audit import Audit, Excerpt
from auditor.model.finding import Finding, Related

Place = TypeVar("Place", Finding, Related)


def by_cell(audit: Audit) -> Audit:
    """A copy for display, in which each cell is a file of its own: `train.ipynb:cell 3`."""
    if not audit.notebooks:
        return audit

    def moved(at: Place) -> Place:
        if not (cell := audit.cell_at(at.path, at.line)):
            return at
        above = cell.first_line - 1
        return replace(at, path=_name(at.path, cell.number), line=at.line - above, end_line=at.end_line - above)

    def split(excerpt: Excerpt) -> Iterator[Excerpt]:
        if excerpt.path not in audit.notebooks:
            yield excerpt
        for cell in audit.notebooks.get(excerpt.path, ()):
            first = max(cell.first_line, excerpt.first_line)
            lines = excerpt.lines[first - excerpt.first_line : max(0, cell.last_line + 1 - excerpt.first_line)]
            if lines:
                yield Excerpt(_name(excerpt.path, cell.number), first - cell.first_line + 1, lines)

    return replace(
        audit,
        findings=[replace(moved(one), related=list(map(moved, one.related)), cell=None) for one in audit.findings],
        unused_suppressions=list(map(moved, audit.unused_suppressions)),
        jobs=[
            replace(job, **{name: list(map(moved, getattr(job, name))) for name in _LINKS_OF_A_JOB})
            for job in audit.jobs
        ],
        excerpts=[part for excerpt in audit.excerpts for part in split(excerpt)],
    )


_LINKS_OF_A_JOB = ("evidence", "selections", "unresolved", "unfollowed")


def _name(path: str, cell: int) -> str:
    return f"{path}:cell {cell}"
