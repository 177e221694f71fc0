"""What a data set looks up by the index of a sample."""

from msgspec import Struct

from auditor.analysis.domain.values import Unknown, Value
from auditor.analysis.interpreter.python.machine import Machine


class _Lookups(Struct):
    indices: set[Unknown] = set()
    indexed: list[Value] = []


def new_index(m: Machine) -> Unknown:
    index = Unknown()
    m.state(_Lookups).indices.add(index)
    return index


def note_item(m: Machine, whole: Value, key: Value) -> None:
    if type(key) is Unknown and key in m.state(_Lookups).indices:
        m.state(_Lookups).indexed.append(whole)


def take_indexed(m: Machine) -> list[Value]:
    """Since this was last asked."""
    state = m.state(_Lookups)
    indexed, state.indexed = state.indexed, []
    return indexed
