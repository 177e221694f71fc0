"""Builds strings and paths from parts that need not be constant."""

from auditor.analysis.domain.values import Choice, Const, Device, Rank, Text, Unknown, Value

LONGEST_TEXT = 500
MOST_TEXT_PARTS = 16


def fill(pieces: list[str], values: list[Value]) -> Value:
    """A template's text, with a value between each two pieces."""
    parts: list[Value] = [Const(pieces[0])]
    for index, piece in enumerate(pieces[1:]):
        parts += [values[index] if index < len(values) else Unknown(), Const(piece)]
    return join(parts)


def join(parts: list[Value]) -> Value:
    joined: list[Value] = []
    for part in (inner for outer in parts for inner in _parts_of(outer)):
        if isinstance(part, Const) and joined and isinstance(joined[-1], Const):
            joined[-1] = Const(f"{joined[-1].value}{part.value}"[:LONGEST_TEXT], joined[-1].at)
        elif part != Const(""):
            joined.append(Const(str(part.value), part.at) if isinstance(part, Const) else part)
    if len(joined) > 1:
        return Text(tuple(joined[:MOST_TEXT_PARTS]))
    if joined and isinstance(joined[0], (Const, Rank, Choice)):
        return joined[0]
    return Text(tuple(joined)) if joined else Const("")


def _parts_of(value: Value) -> tuple[Value, ...]:
    if isinstance(value, Device):
        return (Const(value.kind),) if value.index is None else (Const(f"{value.kind}:"), value.index)
    return value.parts if isinstance(value, Text) else (value,)
