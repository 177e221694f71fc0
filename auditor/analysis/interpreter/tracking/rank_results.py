"""What the result of a call in the project's code owes to the rank."""

from collections.abc import Sequence
from functools import cache

from auditor.analysis.domain.methods import receiver_of
from auditor.analysis.domain.model_parts import is_model
from auditor.analysis.domain.rank_variation import SHARED, From, Made, Origin, contents_of, joined, origin_of
from auditor.analysis.domain.values import (
    Arguments,
    Choice,
    Container,
    External,
    Method,
    Unknown,
    Value,
    is_tensor,
    options,
)
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import rank_dependence, rank_tests, unfollowed_calls
from auditor.analysis.interpreter.tracking.state import ThreadState
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.ranks import CollectiveCalled
from auditor.frameworks.conventions import REDUCING_WORDS
from auditor.frameworks.ranks import is_a_guess
from auditor.frameworks.results import Result, keeps_of, result_of
from auditor.frameworks.tensors import FUNCTION_MODULES

# After these, each rank still has figures of its own.
_LEAVE_APART = frozenset({"barrier", "reduce"})
_ADDED: dict[Result | None, Origin] = {
    "rank": Origin(From.RANK),
    "clock": Origin(From.CLOCK),
    "process": Origin(From.PROCESS),
    "random": Origin(From.RANDOM),
    "unseen": Origin(From.UNSEEN),
}


def note_call(
    m: Machine, callee: Value, name: str, arguments: Arguments, result: Value, began: int, events: Sequence[Event]
) -> None:
    """`began` is on the clock that dates values, and `events` are those of the call."""
    if name == "update" and isinstance(callee, Method) and isinstance(callee.receiver, Container):
        callee.receiver.entries.hold_settings = True  # it may be an object's `__dict__`
    if isinstance(callee, Unknown) and is_a_guess(name):
        rank_tests.mark(m, "guess")
    if not isinstance(result, (Unknown, Choice, Container)):
        return
    operations = {event.operation for event in events if isinstance(event, CollectiveCalled)}
    shared, may_reduce = not _LEAVE_APART.issuperset(operations), not operations and _may_reduce(name)
    # The items of a library's list, such as the counter of `enumerate`, have their own histories.
    for made in rank_dependence.parts([result], 3 if shared or name == "range" else 0):
        if made.slots.age < began:
            continue
        if shared and not is_model(callee):
            rank_dependence.agree(m, [made])
        elif any(is_model(one) for _, one in options(callee)):
            _note(made, Made(contents_of(arguments), adds=_own_in_training(m, made)))
        elif not may_reduce and unfollowed_calls.may_read_the_rank(m, events):
            _note(made, Made(contents_of(arguments), adds=Origin(From.UNSEEN)))
        elif not isinstance(callee, (External, Unknown, Method)):
            continue
        elif may_reduce and not _is_arithmetic(callee):
            rank_dependence.agree(m, [made, *arguments.values()])
        else:
            _note(made, _making(m, made, callee, name, arguments))


def _note(result: Unknown, made: Made) -> None:
    result.made, result.traced = made, None


def _making(m: Machine, made: Unknown, callee: External | Unknown | Method, name: str, arguments: Arguments) -> Made:
    receiver, given = receiver_of(callee), contents_of(arguments)
    operands = (receiver, *given) if receiver else given
    kind = result_of(name, callee.name if isinstance(callee, External) else "", bool(receiver and is_tensor(receiver)))
    match kind:
        case "shared":
            return Made(())
        case "moved":
            return Made(operands[:1])
        case "computed":
            return Made(operands, keeps_of(name))
        case None if isinstance(callee, Unknown):
            return Made((callee, *given), "nothing", _of_unseen_code(m, made, given))
        case "unseen" | "derived" if kind == "unseen" or any(map(is_tensor, given)):
            return Made(operands, "nothing", joined([_ADDED.get(kind, SHARED), _of_unseen_code(m, made, given)]))
    return Made(operands, "nothing", _ADDED.get(kind, SHARED))


def _of_unseen_code(m: Machine, made: Unknown, given: tuple[Value, ...]) -> Origin:
    """It may be a model or a criterion. A backward pass through its result then shows that."""
    own = _own_in_training(m, made)
    may_be_a_batch = (is_tensor(one) or (origin := origin_of(one)).data or From.LOST in origin.kinds for one in given)
    return own if own.data and any(may_be_a_batch) else SHARED


def _own_in_training(m: Machine, made: Unknown) -> Origin:
    """What a model gives in training comes from the rank's own data, even if the scan did not see that being read."""
    trains = (m.loops or m.library) and not m.context.nearest("forward") and m.state(ThreadState).grad & m.path
    return Origin(data=frozenset([made])) if trains else SHARED


@cache
def _may_reduce(name: str) -> bool:
    return bool(REDUCING_WORDS.search(name))


def _is_arithmetic(callee: Value) -> bool:
    """As `torch.gather` is."""
    receiver = receiver_of(callee)
    is_torchs = isinstance(callee, External) and callee.name.rpartition(".")[0] in FUNCTION_MODULES
    return is_torchs or bool(receiver and is_tensor(receiver))
