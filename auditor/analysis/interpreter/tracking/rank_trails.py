"""Remembers which of the project's expressions the global rank has passed through."""

from auditor.analysis.domain.values import Choice, Const, Rank, RankRead, Value, options
from auditor.analysis.interpreter.python.machine import Machine
from auditor.sources.python import ir

GLOBAL, LOCAL = Rank("global"), Rank("local")
# Of a longer trail, this many are kept from each end.
KEPT_AT_EACH_END = 5


def extend(m: Machine, value: Rank | Choice, node: ir.Expr) -> Value:
    if not m.frame.scope.module.shown or not _holds_the_global_rank(value):
        return value
    scope, only = m.frame.scope, all(one in (GLOBAL, LOCAL, Const(0), Const("0")) for _, one in options(value))
    read = RankRead(scope.module.shown, node, m.site.node, scope.definition, _local_rank_name(m), only)
    if isinstance(value, Rank):
        return _extended(value, read)
    return Choice(tuple((when, _extended(one, read)) for when, one in value.options))


def _holds_the_global_rank(value: Value) -> bool:
    return GLOBAL in [one for _, one in options(value) if type(one) is Rank]


def _extended(value: Value, read: RankRead) -> Value:
    if not isinstance(value, Rank) or value != GLOBAL:
        return value
    trail = (*value.trail, read)
    return Rank("global", trail[:KEPT_AT_EACH_END] + trail[KEPT_AT_EACH_END:][-KEPT_AT_EACH_END:])


def _local_rank_name(m: Machine) -> str | None:
    slots = m.frame.scope.slots
    held = (name for name, value in slots.values.items() if isinstance(value, (Rank, Choice)))
    return next((str(name) for name in held if m.read(slots, name) == LOCAL), None)
