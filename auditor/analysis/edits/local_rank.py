"""The edits that turn an expression for the global rank into one for the local rank."""

from auditor.analysis.domain.values import RankRead
from auditor.model.finding import Edit
from auditor.sources.python import ir
from auditor.sources.python.walking import walk

_VARIABLES = {
    "RANK": "LOCAL_RANK",
    "SLURM_PROCID": "SLURM_LOCALID",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_LOCAL_RANK",
}
_ATTRIBUTES = {"process_index": "local_process_index", "global_rank": "local_rank"}


def to_local_rank(trail: tuple[RankRead, ...], expression: str | None) -> Edit | None:
    """Changes the last expression of the trail only. `expression` reads the local rank, if the job has it."""
    source, last = trail[0], trail[-1]
    node = last.node
    line, column, end_line, end_column = node.span
    if last.local_rank_name:
        return Edit(last.path, *node.span, last.local_rank_name)
    if source is last and isinstance(node, ir.Attribute) and node.name in _ATTRIBUTES:
        return Edit(last.path, end_line, end_column - len(node.name), end_line, end_column, _ATTRIBUTES[node.name])
    for part in walk([node]) if any(part is source.node for part in walk([node])) else ():
        if isinstance(part, ir.Constant) and isinstance(part.value, str) and part.value in _VARIABLES:
            line, column, end_line, end_column = part.span
            is_plain = line == end_line and end_column - column == len(part.value) + 2
            if is_plain and (part.value != "RANK" or expression):
                return Edit(last.path, line, column + 1, line, end_column - 1, _VARIABLES[part.value])
    return Edit(last.path, *node.span, expression) if expression and not _is_in_a_string(last) else None


def _is_in_a_string(read: RankRead) -> bool:
    """Before Python 3.12 an f-string cannot hold its own quotes."""
    strings = (node for node in walk([read.statement]) if isinstance(node, ir.FormattedString))
    return any(part is read.node for part in walk(strings))
