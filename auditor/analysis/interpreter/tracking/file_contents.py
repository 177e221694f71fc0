"""What kind of thing is written to a file."""

from msgspec import Struct

from auditor.analysis.domain.graphs import ancestors
from auditor.analysis.domain.model_parts import is_model
from auditor.analysis.domain.rank_variation import From, joined, lineage, origin_of
from auditor.analysis.domain.values import Instance, Unknown, Value, options
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.timeline.events.files import Content, Filled
from auditor.frameworks import writers as table


class _Results(Struct):
    states: set[Value] = set()
    accessories: set[Value] = set()


def note_result(m: Machine, callee: str, result: Value) -> None:
    if callee.endswith("state_dict"):
        m.state(_Results).states.update(one for _, one in options(result) if isinstance(one, Unknown))
    elif callee.endswith("from_pretrained") and table.LOADS_AN_ACCESSORY.fullmatch(callee):
        m.state(_Results).accessories.add(result)


def of_values(m: Machine, values: list[Value], *, as_is: bool) -> Content:
    """`as_is` says that the objects themselves are written. Text about a model is not its weights."""
    if any(_is_an_accessory(m, one) for value in values for _, one in options(value)):
        return "settings"
    parts = lineage(values)
    if as_is and any(_has_weights(m, part) for part in parts):
        return "weights"
    return "unknown" if any(map(_is_lost, parts)) else "settings"


def of_file(m: Machine, path: Value) -> Content:
    """For a copy: what the job has put there."""
    fills = (event for event in reversed(m.events) if isinstance(event, Filled))
    return next((fill.content for fill in fills if fill.file.target.path == path), "unknown")


def data_in(values: list[Value]) -> frozenset[Unknown]:
    """What a library makes of a batch, such as a table or a picture, is still that batch's."""
    origin = joined(map(origin_of, values))
    if origin.data and not origin.is_size:
        return origin.data
    sources = ancestors(values) if From.UNSEEN in origin.kinds else ()
    return frozenset(one for one in sources if one.role == "batch" and not one.sources)


def _is_an_accessory(m: Machine, value: Value) -> bool:
    is_attribute = isinstance(value, Unknown) and value.owner is not None and value.name in table.ACCESSORIES
    return is_attribute or value in m.state(_Results).accessories


def _has_weights(m: Machine, value: Value) -> bool:
    return is_model(value) or value in m.state(_Results).states


def _is_lost(value: Value) -> bool:
    return (isinstance(value, Unknown) and not value.input) or (isinstance(value, Instance) and value.cls.open)
