"""Indices, slices and tests with which each rank takes its own part of something."""

from auditor.analysis.domain.choices import choose
from auditor.analysis.domain.rank_variation import From, Made, comes_from, lineage, origin_of
from auditor.analysis.domain.values import Const, Container, Slice, Unknown, Value, is_tensor, options
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import tensors
from auditor.analysis.timeline.events.ranks import PickedByRank

_A_RANK = From.RANK | From.NAME


def item(m: Machine, whole: Value, key: Value, result: Value) -> Value:
    """What `whole[key]` gave. Inside a model the rank picks weights, not samples."""
    if type(key) is Const or m.context.nearest("forward") or not (comes_from(key, _A_RANK) or _deals_out(key)):
        return result
    m.emit(PickedByRank(m.now(), (whole, result)))
    if isinstance(key, Slice) and isinstance(result, Container):
        result.items = [(when, _owing_to(key, one)) for when, one in result.items]
    return _owing_to(key, result)


def note_test(m: Machine, value: Unknown) -> None:
    """`index % world_size == rank`, in a loop."""
    if not m.loops or is_tensor(value) or value.owner is not None:
        return
    origin = origin_of(value)
    if origin.kinds & _A_RANK and not origin.data and any(map(_changes_by_turn, lineage([value]))):
        m.emit(PickedByRank(m.now(), ()))


def _deals_out(key: Value) -> bool:
    """`[first::count]`, wherever those two come from."""
    return isinstance(key, Slice) and not isinstance(key.lower, Const) and not isinstance(key.step, Const)


def _owing_to(key: Value, item: Value) -> Value:
    """One unknown stands for all the items of a list, so this one needs an identity of its own."""

    def picked(one: Value) -> Value:
        alias = tensors.alias(one)
        if alias is not one and isinstance(alias, Unknown):
            alias.made = Made((one, key))
        return alias

    return choose((when, picked(one)) for when, one in options(item))


def _changes_by_turn(value: Value) -> bool:
    """A loop's counter, or any one item of a sequence."""
    if not isinstance(value, Unknown) or value.input or comes_from(value, _A_RANK):
        return False
    if isinstance(value.owner, Unknown):
        return value not in value.owner.slots.values.values()
    return not (value.owner or value.sources or value.made_at)
