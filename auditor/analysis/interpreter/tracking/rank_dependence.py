"""Traces a value back to what differs between ranks: their data, their clocks, their own numbers.

The autograd graph ends at `item()`, at a comparison and at `isfinite`. These links go on where it ends, and they end
at a collective, after which the ranks agree.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Literal

from msgspec import Struct

from auditor.analysis.domain.conditions import Atom, Condition, work_done
from auditor.analysis.domain.rank_conditions import is_one_sided, ranks_in, tells_ranks_apart
from auditor.analysis.domain.values import (
    Choice,
    Const,
    Container,
    Device,
    Rank,
    Text,
    Unknown,
    Value,
    is_tensor,
    options,
)
from auditor.analysis.interpreter.python.machine import Loop, Machine
from auditor.analysis.interpreter.tracking.state import ProcessState
from auditor.analysis.timeline.events.language import Assigned
from auditor.analysis.timeline.events.ranks import Origin
from auditor.frameworks.ranks import hints_at_rank

# What a result keeps of the data in its operands.
Keeps = Literal["content", "size", "nothing"]

SHARED = Origin()
SIZES = frozenset({"shape", "size", "numel", "nelement", "len", "num_nodes", "num_graphs"})
_LAYOUT = re.compile(r"dtype|device|ndim|dim|keys|requires_grad|is_cuda|is_tensor|type|isinstance|hasattr|callable")
_LOSS = re.compile(r"(^|_)loss(es|_dict)?$")
_MOST_BATCHES = 4


class Made(Struct):
    """How a result came about, where its `sources` do not tell."""

    operands: tuple[Value, ...]
    keeps: Keeps
    adds: Origin


class Tested(Struct):
    value: Unknown
    # An operator, and the constant on its right.
    test: tuple[str, object]
    # When, on the clock that dates values.
    time: int


class Origins(Struct):
    made: dict[Unknown, Made] = {}
    # When a collective made it the same on all ranks.
    agreed: dict[Unknown, int] = {}
    # What is behind each opaque test.
    tested: dict[Atom, Tested] = {}
    # The conditions under which a variable holds what only some ranks put there.
    one_sided: dict[Condition, Assigned] = {}
    # What arrived in a list that a collective filled.
    received: set[Unknown] = set()
    known: dict[Unknown, Origin] = {}


def note(
    m: Machine, result: Value, operands: tuple[Value, ...], keeps: Keeps = "content", adds: Origin = SHARED
) -> Value:
    if isinstance(result, Unknown):
        m.state(Origins).made[result] = Made(operands, keeps, adds)
    return result


@cache
def keeps_of(name: str) -> Keeps:
    return "size" if name in SIZES else "nothing" if _LAYOUT.fullmatch(name) else "content"


def agree(m: Machine, values: Sequence[Value]) -> None:
    """From now on these are the same on every rank. So is the tensor that one of them is the `data` or a part of."""
    state = m.state(Origins)
    for when, _ in (option for value in values for option in options(value)):
        state.one_sided.pop(when, None)
    for value in parts(values):
        for one in (value, value.owner if is_tensor(value) else None):
            if isinstance(one, Unknown) and one.role != "batch":
                state.agreed.setdefault(one, work_done())
                one.tests = {} if one.role or one.sources else one.tests


def note_sent(m: Machine, values: Sequence[Value]) -> None:
    """The sender may go on with its own copy, which the others now have too."""
    agree(m, values)
    for when, _ in (option for value in values for option in options(value)):
        forget_tests(m, when)


def forget_tests(m: Machine, condition: Condition) -> None:
    for atom in atoms_of(condition):
        m.state(Origins).tested.pop(atom, None)


def atoms_of(condition: Condition) -> Iterator[Atom]:
    seen, pending = set(), [condition]
    while pending:
        node = pending.pop()
        if node not in seen and not node.is_about_the_scenario:
            seen.add(node)
            pending += (node.low, node.high)
            yield node.atom


def parts(values: Iterable[Value], depth: int = 3) -> Iterator[Unknown]:
    for value in values:
        for _, option in options(value):
            if isinstance(option, Unknown):
                yield option
            elif isinstance(option, Container) and depth:
                yield from parts(option.contents(), depth - 1)


def picks_ranks(m: Machine, condition: Condition) -> bool:
    """Whether it holds for only some of the ranks. `not distributed or rank == 0` does, once there is a group."""
    return tells_ranks_apart(condition) and is_one_sided((condition & m.state(ProcessState).in_group) or condition)


def note_one_sided_state(m: Machine, loop: Loop) -> None:
    """After a loop's first pass: the numbers that only some ranks changed, which the next pass will read."""
    if picks_ranks(m, m.path):
        return
    for (slots, key), change in loop.changes.items():
        if _is_number(change.before) and _are_one_sided(m, change.writes):
            now = slots.values[key]
            held = now.sources[0] if isinstance(now, Unknown) and now.selects and now.sources else now
            for when, _ in options(held):
                if picks_ranks(m, when):
                    m.state(Origins).one_sided[when] = change.writes[0]


def _are_one_sided(m: Machine, writes: list[Assigned]) -> bool:
    """The guards are not joined, since their union can be far larger than they are."""
    if not all(picks_ranks(m, write.guard) for write in writes):
        return False
    return len({ranks_in((write.guard & m.state(ProcessState).in_group) or write.guard) for write in writes}) == 1


def one_sided_write(m: Machine, value: Value) -> Assigned | None:
    writes = m.state(Origins).one_sided
    if not writes or not isinstance(value, Choice):
        return None
    return next((writes[when] for when, _ in value.options if when in writes), None)


def origin_of(m: Machine, value: Value, as_of: int | None = None, depth: int = 3) -> Origin:
    as_of = work_done() if as_of is None else as_of
    match value:
        case Unknown():
            state = m.state(Origins)
            if state.agreed.get(value, as_of) < as_of:
                return SHARED
            if value not in state.known:
                state.known[value] = SHARED
                state.known[value] = _traced(m, value)
            return state.known[value]
        case Rank():
            return Origin(personal=True)
        case Choice():
            found = joined(origin_of(m, option, as_of, depth) for _, option in value.options)
            personal = found.personal or any(tells_ranks_apart(when) for when, _ in value.options)
            return found._replace(state=one_sided_write(m, value) or found.state, personal=personal)
        case Text():
            return joined(origin_of(m, part, as_of, depth) for part in value.parts)
        case Device() if value.index:
            return origin_of(m, value.index, as_of, depth)
        case Container() if depth and not value.of_batches:
            return joined(origin_of(m, item, as_of, depth - 1) for item in value.contents())
    return SHARED


def joined(origins: Iterable[Origin]) -> Origin:
    found = SHARED
    for origin in origins:
        if found is SHARED:
            found = origin
        elif origin is not SHARED:
            found = Origin(
                found.data if len(found.data) >= _MOST_BATCHES else found.data | origin.data,
                all(one.is_size for one in (found, origin) if one.data),
                found.state or origin.state,
                found.clock or origin.clock,
                found.personal or origin.personal,
            )
    return found


def _traced(m: Machine, value: Unknown) -> Origin:
    if value.input:
        return Origin(personal=True) if hints_at_rank(value.name) else SHARED
    if value.role in ("model", "optimizer", "parameter"):
        return SHARED
    if value.role == "batch" and not value.sources:
        return Origin(frozenset([value]))
    if made := m.state(Origins).made.get(value):
        operands, keeps, adds = made.operands, made.keeps, made.adds
    elif value.owner is not None:
        whole = (value.owner,) if isinstance(value.owner, Unknown) else ()
        operands, keeps, adds = whole, keeps_of(value.name), SHARED
    else:
        operands, keeps, adds = value.sources, "content", SHARED
    found = joined(origin_of(m, operand, value.slots.age) for operand in operands)
    if keeps == "nothing":
        found = Origin(personal=found.personal or found.clock or bool(found.data))
    elif keeps == "size":
        found = found._replace(is_size=True)
    elif found.is_size and value.owner is None:
        found = found._replace(data=frozenset(), is_size=False)  # equal batches give equal counts
    if not found.data and not value.owner and value.made_at and _LOSS.search(value.name):
        adds = adds._replace(data=frozenset([value]))  # it counts only if a backward pass goes through it
    found = joined([found, adds])
    return found._replace(personal=True) if hints_at_rank(value.name) else found


def _is_number(value: Value) -> bool:
    return any(
        is_tensor(one) or (isinstance(one, Const) and type(one.value) in (int, float)) for _, one in options(value)
    )
