"""Why a test may come out differently from one rank to the next."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from auditor.analysis.domain.conditions import ALWAYS, Condition
from auditor.analysis.domain.rank_conditions import on_others, tells_ranks_apart
from auditor.analysis.domain.rank_variation import SHARED, From, Origin, lineage, origin_of
from auditor.analysis.domain.values import Unknown, Value, is_tensor
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking.rank_dependence import Origins, Tested, atoms_of, picks_ranks
from auditor.analysis.timeline.events.language import Assigned
from auditor.analysis.timeline.events.ranks import Cause
from auditor.frameworks.conventions import hints_at_rank
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

# How a rank came to be in a test: as `rank % n`, or by its name alone.
Mark = Literal["remainder", "guess"]

_TESTS_FOR_ZERO = (("bool", None), ("==", 0), (">", 0), ("<", 1))
_GRAVEST_FIRST: tuple[Cause, ...] = ("state", "non-finite", "record", "data", "emptiness", "clock", "hint", "untraced")


class Reading(NamedTuple):
    cause: Cause
    origin: Origin = SHARED
    update: Assigned | None = None


class _Nodes(Struct):
    marked: set[tuple[Mark, int]] = set()
    # For each test in the source, whether its words suggest the rank.
    hints: dict[int, bool] = {}


def read(m: Machine, test: Condition, node: ir.Expr | None = None) -> Reading | None:
    # It does not depend on a test that the path has settled. Few tests are worth the cost of asking that.
    open_part = test.given(m.path) if any(_readings(m, test)) else ALWAYS
    found = {reading.cause: reading for reading in _readings(m, open_part)}
    if "record" in found:
        m.state(Origins).against_records.update(atoms_of(test))
    picks = (picks_ranks(m, side & m.path) for side in (test, ~test))
    if tells_ranks_apart(test) and (not found.keys() - {"untraced"} or any(picks)):
        return found.get("state", Reading("rank"))._replace(cause="rank")
    if "data" in found and isinstance(node, ir.Compare) and node.operators[0] in ("is", "is not"):
        return Reading("hint")  # whether a batch has an entry is a matter of the task
    if node and _hints_at_rank(m, node):
        found["hint"] = Reading("hint")
    return next((found[cause] for cause in _GRAVEST_FIRST if cause in found), None)


def reads_a_message(m: Machine, test: Condition) -> bool:
    """Whether the other ranks go by what came out of a collective."""
    tested = m.state(Origins).tested
    values = (tested[atom].value for atom in atoms_of(on_others(test)) if atom in tested)
    return any(isinstance(part, Unknown) and part.agreed for part in lineage(values))


def mark(m: Machine, kind: Mark) -> None:
    """The current statement, and the calls that led to it."""
    sites = (m.site, *(context.site for context in m.context.enclosing("call")))
    m.state(_Nodes).marked.update((kind, id(site.node)) for site in sites)


def is_marked(m: Machine, test: ir.Expr, kind: Mark) -> bool:
    marked = m.state(_Nodes).marked
    return bool(marked) and any((kind, id(node)) in marked for node in (m.site.node, *walk([test])))


def words_of(nodes: Iterable[ir.Node]) -> Iterator[str]:
    for part in walk(nodes):
        yield part.value if isinstance(part, ir.Constant) and isinstance(part.value, str) else last_name(part)


def _readings(m: Machine, test: Condition) -> Iterator[Reading]:
    """The newest of the tests that it is made of comes last."""
    state = m.state(Origins)
    for atom in reversed(list(atoms_of(test))):
        if tested := state.tested.get(atom):
            if tested.value in state.losses_or_zero and tested.test in _TESTS_FOR_ZERO:
                continue
            origin = origin_of(tested.value, tested.time)
            update = _update_behind(state, origin)
            if cause := "state" if update else _cause(tested, origin):
                yield Reading("record" if cause == "data" and atom in state.against_records else cause, origin, update)
        elif atom.stands_for and tells_ranks_apart(atom.stands_for):
            yield Reading("hint")


def _update_behind(state: Origins, origin: Origin) -> Assigned | None:
    if not origin.sides:
        return None
    return next((write for when, write in state.one_sided.items() if when in origin.sides), None)


def _cause(tested: Tested, origin: Origin) -> Cause | None:
    value, test = tested.value, tested.test
    if origin.data and (cause := _cause_in_data(value, test, origin)):
        return cause
    if From.CLOCK in origin.kinds and test != ("==", None):
        return "clock"
    # A rank is picked by equality. A measurement is compared by size.
    measures = value.name == "ordering" or is_tensor(value)
    if (origin.kinds & ~(From.CLOCK | From.LOST) or origin.data) and not measures and test[0] not in ("<", ">"):
        return "hint"
    is_an_answer = value.made is not None and value.made.keeps != "size" and test[0] not in ("<", ">")
    has_the_form = test in _TESTS_FOR_ZERO and (value.owner is not None or is_an_answer) and not measures
    return "untraced" if From.LOST in origin.kinds and has_the_form else None


def _cause_in_data(value: Unknown, test: tuple[str, object], origin: Origin) -> Cause | None:
    if value.role == "batch" and value in origin.data and test in (("==", None), ("bool", None)):
        return "emptiness"
    if origin.is_size:
        return "emptiness" if test in _TESTS_FOR_ZERO else None
    if _asks_if_finite(value):
        return "non-finite"
    if _compares_batches(value):
        return "record"
    # An entry of a batch or of a model's output that is tested as it stands is an option, not a measurement.
    is_option = value.owner is not None and value.role != "tensor" and test[0] == "bool"
    is_an_answer = not value.role and value in origin.data and test in _TESTS_FOR_ZERO
    return None if is_option or is_an_answer or isinstance(test[1], str) or test == ("==", None) else "data"


def _asks_if_finite(value: Value) -> bool:
    """As `isnan(loss)` does, and `(~loss.isfinite()).any()`."""
    if not isinstance(value, Unknown) or value.made is None:
        return False
    operands, keeps, _ = value.made
    return keeps == "finiteness" or (len(operands) == 1 and _asks_if_finite(operands[0]))


def _compares_batches(value: Unknown) -> bool:
    sides = {origin_of(operand).data for operand in value.made.operands} if value.made else set()
    return len(sides) == 2 and all(sides)


def _hints_at_rank(m: Machine, node: ir.Expr) -> bool:
    known = m.state(_Nodes).hints
    if id(node) not in known:
        known[id(node)] = any(hints_at_rank(word) for word in words_of([node]) if word != "__main__")
    return known[id(node)]
