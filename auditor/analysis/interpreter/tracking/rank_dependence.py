"""Records what `rank_variation` traces: how values are made, when ranks agree on them, and what only some update."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from auditor.analysis.domain.conditions import Atom, Condition, work_done
from auditor.analysis.domain.rank_conditions import is_one_sided, ranks_in, tells_ranks_apart
from auditor.analysis.domain.rank_variation import Made
from auditor.analysis.domain.values import Choice, Const, Container, Unknown, Value, is_tensor, options
from auditor.analysis.interpreter.python.machine import Loop, Machine
from auditor.analysis.interpreter.tracking.state import ProcessState
from auditor.analysis.timeline.events.language import Assigned


class Tested(Struct):
    value: Unknown
    # An operator, and the constant on its right.
    test: tuple[str, object]
    # When, on the clock that dates values.
    time: int


class Origins(Struct):
    # What is behind each opaque test.
    tested: dict[Atom, Tested] = {}
    # The conditions under which a variable holds what only some ranks put there.
    one_sided: dict[Condition, Assigned] = {}
    # The parts of each test against a record. Some compare with the constant that the record starts as.
    against_records: set[Atom] = set()
    # The losses for which 0 stands in on other paths.
    losses_or_zero: set[Unknown] = set()


def note(m: Machine, result: Value, operands: tuple[Value, ...]) -> Value:
    if isinstance(result, Unknown):
        result.made, result.traced = Made(operands), None
    return result


def agree(m: Machine, values: Sequence[Value]) -> None:
    """From now on these are the same on every rank. So is the tensor that one of them is the `data` or a part of."""
    state = m.state(Origins)
    for when, _ in (option for value in values for option in options(value)):
        state.one_sided.pop(when, None)
    for value in parts(values):
        for one in (value, value.owner if is_tensor(value) else None):
            if isinstance(one, Unknown) and one.role != "batch":
                one.agreed = one.agreed or work_done()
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


def _is_number(value: Value) -> bool:
    return any(
        is_tensor(one) or (isinstance(one, Const) and type(one.value) in (int, float)) for _, one in options(value)
    )
