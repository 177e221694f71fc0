"""Records the branches that ranks may take differently, and what their sides leave out."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from msgspec import Struct

from auditor.analysis.domain.conditions import ALWAYS, LAUNCHED, NEVER, Condition, any_of
from auditor.analysis.domain.rank_conditions import tells_ranks_apart
from auditor.analysis.domain.values import Arguments, Bound, Function, Unknown, Value, is_tensor
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.interpreter.tracking import rank_dependence
from auditor.analysis.timeline.events.base import Context
from auditor.analysis.timeline.events.ranks import Cause, Decided, HandedOver, Jump, Origin, Required, StopAsked
from auditor.frameworks.ranks import hints_at_rank
from auditor.model.finding import Location
from auditor.sources.python import ir
from auditor.sources.python.walking import called_names, last_name, walk

# Lightning's Trainer and the `TrainerControl` of Transformers. Neither shares its flag between ranks.
STOP_FLAGS = frozenset({"should_stop", "should_training_stop", "should_epoch_stop"})

_EMPTINESS_TESTS = (("bool", None), ("==", 0), (">", 0), ("<", 1))
_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|\boom\b|_oom|oom_", re.IGNORECASE)
_BROAD_ERRORS = ("RuntimeError", "Exception", "BaseException", "FloatingPointError", "ValueError")
_NOTHING = nullcontext()
_JUMPS = {ir.Break: "break", ir.Continue: "continue", ir.Return: "return"}


class _Hints(Struct):
    """For each test in the source, whether its words suggest the rank."""

    by_node: dict[int, bool] = {}


def deciding(m: Machine, node: ir.If, test: Condition) -> AbstractContextManager[None]:
    """Around both sides of an `if`."""
    event = _decided(m, node.test, test)
    return _NOTHING if event is None else _following(m, node, test, event)


@contextmanager
def _following(m: Machine, node: ir.If, test: Condition, event: Decided) -> Iterator[None]:
    before, returns = _exits(m), len(m.frame.returns)
    yield
    event.end = len(m.events)
    event.leaves = any(type(last) in _JUMPS for last in (*node.body[-1:], *node.orelse[-1:]))
    if not (m.loops or m.library) or event.cause == "hint":
        return
    left = {keyword: now & ~before[keyword] for keyword, now in _exits(m).items() if now is not before[keyword]}
    left["return"] = any_of(when for when, _ in m.frame.returns[returns:])
    for keyword, when in left.items():
        # Ranks that leave alike on both sides stay together.
        if bool(when & test) != bool(when & ~test):
            _note_jump(m, event, keyword, when, node.body if when & test else node.orelse)
            break


def looping_while(m: Machine, node: ir.While, test: Condition) -> None:
    event = _decided(m, node.test, test)
    if event and m.path & test and m.path & ~test:
        event.jump, event.ends = Jump("break", event.test_at, m.path & ~test), m.loops[-1].context


@contextmanager
def trying(m: Machine, node: ir.Try) -> Iterator[None]:
    """Around a `try` in a loop. An error that one rank catches cuts that rank's step short."""
    handler = next(filter(_swallows, node.handlers), None) if m.loops and m.frame.scope.module.shown else None
    if handler is None:
        yield
        return
    cause: Cause = "memory" if _is_about_memory(handler) else "error"
    at = _locate(m, handler.exception or handler.body[0])
    event = m.emit(Decided(m.now(), cause, m.path, at, rank_dependence.SHARED))
    before = _exits(m)["continue"]
    yield
    event.end = len(m.events)
    if (jump := _first_jump(handler.body, "continue")) and m.frame.exits:
        event.jump = Jump("continue", _locate(m, jump), _exits(m)["continue"] & ~before)


def note_handed_over(m: Machine, arguments: Arguments) -> None:
    for value in arguments.values():
        function = value.function if isinstance(value, Bound) else value
        if isinstance(function, Function) and tells_ranks_apart(m.path):
            m.emit(HandedOver(m.now(), called_names(function.definition.body)))


def note_assertion(m: Machine, test: Condition) -> None:
    """Such as `assert not args.sweep` in the branch that starts the ranks."""
    if m.frame.scope.module.shown and not m.loops and test and ~test and m.path.implies(LAUNCHED):
        m.emit(Required(m.now(), test))


def note_stop_flag(m: Machine, owner: Value, flag: str, value: Value) -> None:
    name = owner.name if isinstance(owner, Unknown) else getattr(getattr(owner, "cls", None), "name", "")
    is_frameworks = not getattr(getattr(owner, "cls", None), "in_project", False)
    if m.frame.scope.module.shown and is_frameworks and re.search("trainer|control", name, re.IGNORECASE):
        when = truth(m, value)
        m.emit(StopAsked(m.now(), flag, when, *_cause_of(m, when)))


def _decided(m: Machine, node: ir.Expr, test: Condition) -> Decided | None:
    if not m.frame.scope.module.shown:
        return None
    cause, origin = _cause_of(m, test)
    if cause == "data" and isinstance(node, ir.Compare) and node.operators[0] in ("is", "is not"):
        cause = "hint"  # whether a batch has an entry is a matter of the task
    if cause is None and _hints_at_rank(m, node):
        cause = "hint"
    if cause is None:
        return None
    event = Decided(m.now(), cause, test, _locate(m, node), origin, len(m.events))
    event.once_per_node = cause == "rank" and any(
        isinstance(part, ir.Binary) and part.operator == "%" and _hints_at_rank(m, part.left) for part in walk([node])
    )
    event.reads_a_message = cause == "rank" and _reads_a_message(m, test)
    return m.emit(event)


def _reads_a_message(m: Machine, test: Condition) -> bool:
    state = m.state(rank_dependence.Origins)
    return any(
        state.tested[atom].value in state.received for atom in rank_dependence.atoms_of(test) if atom in state.tested
    )


def _cause_of(m: Machine, test: Condition) -> tuple[Cause | None, Origin]:
    if test is ALWAYS or test is NEVER:
        return None, rank_dependence.SHARED
    tested = m.state(rank_dependence.Origins).tested
    found: dict[Cause, Origin] = {}
    for atom in rank_dependence.atoms_of(test):
        if one := tested.get(atom):
            origin = rank_dependence.origin_of(m, one.value, one.time)
            if cause := _cause_of_test(one.value, one.test, origin):
                found.setdefault(cause, origin)
    picks = (rank_dependence.picks_ranks(m, side & m.path) for side in (test, ~test))
    if tells_ranks_apart(test) and (not found or any(picks)):
        return "rank", found.get("state", rank_dependence.SHARED)
    causes: tuple[Cause, ...] = ("state", "data", "emptiness", "clock", "hint")
    return next(((cause, found[cause]) for cause in causes if cause in found), (None, rank_dependence.SHARED))


def _cause_of_test(value: Unknown, asked: tuple[str, object], origin: Origin) -> Cause | None:
    if origin.state:
        return "state"
    operator, constant = asked
    if origin.data and not isinstance(constant, str):
        if value.role == "batch" and value in origin.data and asked in (("==", None), ("bool", None)):
            return "emptiness"
        if origin.is_size and asked in _EMPTINESS_TESTS:
            return "emptiness"
        # An entry of a batch or of a model's output that is tested as it stands is an option, not a measurement.
        is_option = value.owner is not None and value.role != "tensor" and operator == "bool"
        if not origin.is_size and asked != ("==", None) and not is_option:
            return "data"
    if origin.clock and asked != ("==", None):
        return "clock"
    # A rank is picked by equality. A measurement is compared by size.
    measures = operator in ("<", ">") or value.name == "ordering" or is_tensor(value)
    return "hint" if (origin.personal or origin.data) and not measures else None


def _hints_at_rank(m: Machine, node: ir.Expr) -> bool:
    known = m.state(_Hints).by_node
    if id(node) not in known:
        known[id(node)] = any(hints_at_rank(word) for word in _words([node]) if word != "__main__")
    return known[id(node)]


def _words(nodes: list[ir.Expr] | list[ir.Handler]) -> Iterator[str]:
    for part in walk(nodes):
        yield part.value if isinstance(part, ir.Constant) and isinstance(part.value, str) else last_name(part)


def _exits(m: Machine) -> dict[str, Condition]:
    exits = m.frame.exits[-1] if m.frame.exits else None
    return {
        "break": exits.broke if exits else NEVER,
        "continue": exits.continued if exits else NEVER,
    }


def _note_jump(m: Machine, event: Decided, keyword: str, when: Condition, body: list[ir.Stmt]) -> None:
    statement = _first_jump(body, keyword)
    if statement is None:
        return
    event.jump = Jump(keyword, _locate(m, statement), when)  # type: ignore[arg-type]
    if keyword != "return":
        # All that the loop does afterwards depends on this test too, and is the same fault.
        rank_dependence.forget_tests(m, event.test)
    own = list(_loops_of_this_function(m))
    if keyword == "return" and own:
        event.ends = own[-1]
    # A loop over a few known items has no context, so the nearest one may belong to an outer loop.
    elif keyword == "break" and own and _first_jump(getattr(own[0].site.node, "body", []), keyword, statement):
        event.ends = own[0]


def _loops_of_this_function(m: Machine) -> Iterator[Context]:
    for context in m.context.outwards():
        if context.kind in ("call", "import"):
            return
        if context.kind == "loop":
            yield context


def _first_jump(body: list[ir.Stmt], keyword: str, wanted: ir.Node | None = None) -> ir.Node | None:
    """The first such statement that leaves this block."""
    for statement in body:
        if _JUMPS.get(type(statement)) == keyword and (wanted is None or wanted is statement):
            return statement
        if isinstance(statement, (ir.FunctionDef, ir.ClassDef)):
            continue
        inner = [] if isinstance(statement, (ir.For, ir.While)) and keyword != "return" else _blocks(statement)
        if found := next(filter(None, (_first_jump(block, keyword, wanted) for block in inner)), None):
            return found
    return None


def _blocks(statement: ir.Node) -> list[list[ir.Stmt]]:
    nested = (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))
    return [getattr(part, name, []) for part in (statement, *nested) for name in ("body", "orelse", "final")]


def _swallows(handler: ir.Handler) -> bool:
    names = set(_words([handler.exception])) if handler.exception else {"Exception"}
    last = handler.body[-1] if handler.body else None
    exits = (
        isinstance(last, ir.Evaluate)
        and isinstance(last.value, ir.Call)
        and last_name(last.value.callee) in ("exit", "_exit", "quit", "skip", "fail")
    )
    goes_on = not (exits or isinstance(last, ir.Raise)) or _first_jump(handler.body, "continue") is not None
    caught = bool(names & {*_BROAD_ERRORS, "OutOfMemoryError"})
    return caught and goes_on and bool(handler.exception or handler.body)


def _is_about_memory(handler: ir.Handler) -> bool:
    return any(_OUT_OF_MEMORY.search(word) for word in _words([handler]))


def _locate(m: Machine, node: ir.Node) -> Location:
    return Location(m.frame.scope.module.shown, *node.span)
