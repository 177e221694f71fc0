"""Records the branches that ranks may take differently, and what their sides leave out."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from auditor.analysis.domain.conditions import NEVER, Condition, any_of
from auditor.analysis.domain.rank_variation import SHARED
from auditor.analysis.domain.values import Unknown, Value
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.interpreter.tracking import rank_dependence, rank_tests
from auditor.analysis.interpreter.tracking.rank_tests import words_of
from auditor.analysis.timeline.events.base import Context
from auditor.analysis.timeline.events.ranks import Cause, Decided, Jump, LeftEarly, StopAsked
from auditor.frameworks.conventions import OUT_OF_MEMORY_WORDS, TRAINER_WORDS
from auditor.model.finding import Location
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name

# Lightning's Trainer and the `TrainerControl` of Transformers. Neither shares its flag between ranks.
STOP_FLAGS = frozenset({"should_stop", "should_training_stop", "should_epoch_stop"})

_BROAD_ERRORS = ("RuntimeError", "Exception", "BaseException", "FloatingPointError", "ValueError")
_NOTHING = nullcontext()
_JUMPS = {ir.Break: "break", ir.Continue: "continue", ir.Return: "return"}


def deciding(m: Machine, node: ir.If, test: Condition) -> AbstractContextManager[None]:
    """Around both sides of an `if`."""
    event = _decided(m, node.test, test)
    is_in_a_pass = m.loops and m.loops[-1].context.over_batches
    if is_in_a_pass and (_first_jump(node.body, "break") or _first_jump(node.body, "return")):
        m.emit(LeftEarly(m.now(test)))
    return _NOTHING if event is None else _following(m, node, test, event)


@contextmanager
def _following(m: Machine, node: ir.If, test: Condition, event: Decided) -> Iterator[None]:
    before, returns = _exits(m), len(m.frame.returns)
    yield
    event.end = len(m.events)
    event.leaves = any(type(last) in _JUMPS for last in (*node.body[-1:], *node.orelse[-1:]))
    if not (m.loops or m.library) or event.cause in ("hint", "untraced"):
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
    event = m.emit(Decided(m.now(), cause, m.path, at, SHARED))
    before = _exits(m)["continue"]
    yield
    event.end = len(m.events)
    if (jump := _first_jump(handler.body, "continue")) and m.frame.exits:
        event.jump = Jump("continue", _locate(m, jump), _exits(m)["continue"] & ~before)


def note_stop_flag(m: Machine, owner: Value, flag: str, value: Value) -> None:
    name = owner.name if isinstance(owner, Unknown) else getattr(getattr(owner, "cls", None), "name", "")
    is_frameworks = not getattr(getattr(owner, "cls", None), "in_project", False)
    if m.frame.scope.module.shown and is_frameworks and TRAINER_WORDS.search(name):
        when = truth(m, value)
        reading = rank_tests.read(m, when)
        m.emit(StopAsked(m.now(), flag, when, reading and reading.cause, reading.origin if reading else SHARED))


def _decided(m: Machine, node: ir.Expr, test: Condition) -> Decided | None:
    reading = rank_tests.read(m, test, node) if m.frame.scope.module.shown else None
    if reading is None:
        return None
    event = Decided(m.now(), reading.cause, test, _locate(m, node), reading.origin, len(m.events))
    event.update = reading.update
    if reading.cause == "rank":
        event.once_per_node = rank_tests.is_marked(m, node, "remainder")
        event.guessed = rank_tests.is_marked(m, node, "guess")
        event.reads_a_message = rank_tests.reads_a_message(m, test)
    return m.emit(event)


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
    names = set(words_of([handler.exception])) if handler.exception else {"Exception"}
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
    return any(OUT_OF_MEMORY_WORDS.search(word) for word in words_of([handler]))


def _locate(m: Machine, node: ir.Node) -> Location:
    return Location(m.frame.scope.module.shown, *node.span)
