"""Indices, slices and tests with which each rank takes its own part of something."""

from dataclasses import replace

from auditor.analysis.domain.choices import choose, when_equal
from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.rank_variation import From, comes_from, is_made_from_the_rank, lineage, origin_of
from auditor.analysis.domain.values import TRUE, Const, Container, Slice, Text, Unknown, Value, is_tensor, options
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import tensors
from auditor.analysis.interpreter.tracking.rank_dependence import Origins, atoms_of, note
from auditor.analysis.timeline.events.ranks import PickedByRank, TurnTested


def item(m: Machine, whole: Value, key: Value, result: Value) -> Value:
    """What `whole[key]` gave. Inside a model the rank picks weights, not samples."""
    if type(key) is Const or m.context.nearest("forward") or not (_is_by_rank(m, key) or _deals_out(key)):
        return result
    m.emit(PickedByRank(m.now(), whole, result))
    if isinstance(key, Slice) and isinstance(result, Container):
        result.items = [(when, _owing_to(m, key, one)) for when, one in result.items]
    return _owing_to(m, key, result)


def note_test(m: Machine, value: Unknown, test: Condition) -> None:
    if not m.loops or is_tensor(value) or value.owner is not None or origin_of(value).data:
        return
    if is_made_from_the_rank(value) and any(map(_changes_by_turn, lineage([value]))):
        m.emit(TurnTested(m.now(), test))


def _is_by_rank(m: Machine, key: Value) -> bool:
    """A mask such as `table.index % count == rank` is a test to the scan."""
    tested = m.state(Origins).tested
    masks = [tested[atom].value for atom in atoms_of(when_equal(key, TRUE)) if atom in tested]
    return any(map(is_made_from_the_rank, [key, *masks]))


def _deals_out(key: Value) -> bool:
    """`[first::count]`, where `first` is a setting or was lost."""
    if not isinstance(key, Slice) or isinstance(key.step, Const) or not isinstance(key.lower, Unknown):
        return False
    return key.lower.input is not None or comes_from(key.lower, From.LOST | From.UNSEEN)


def _owing_to(m: Machine, key: Value, item: Value) -> Value:
    """One value stands for all the items of a list, so this one needs an identity of its own."""

    def picked(one: Value) -> Value:
        if isinstance(one, Container) and one.kind == "tuple":
            return replace(one, items=[(when, _owing_to(m, key, part)) for when, part in one.items])
        own = Unknown() if isinstance(one, Text | Const) else tensors.alias(one)
        return note(m, own, (one, key)) if own is not one else one

    return choose((when, picked(one)) for when, one in options(item))


def _changes_by_turn(value: Value) -> bool:
    """A loop's counter, or any one item of a sequence."""
    if not isinstance(value, Unknown) or value.input or is_made_from_the_rank(value):
        return False
    if isinstance(value.owner, Unknown):
        return value not in value.owner.slots.values.values()
    return not (value.owner or value.sources or value.made_at)
