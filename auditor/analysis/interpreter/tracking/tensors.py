"""Tensors, and the autograd graph between them."""

from collections.abc import Iterable

from auditor.analysis.domain.choices import choose, narrow
from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition
from auditor.analysis.domain.graphs import GUESSED
from auditor.analysis.domain.values import (
    MISSING,
    TRUE,
    Arguments,
    Choice,
    Const,
    Container,
    Instance,
    Rank,
    Unknown,
    Value,
    is_tensor,
    options,
    sequence,
)
from auditor.analysis.interpreter.libraries import memory
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.interpreter.tracking import placing
from auditor.analysis.interpreter.tracking.state import ThreadState
from auditor.analysis.timeline.events.memory import Concatenated
from auditor.frameworks import tensors as table
from auditor.frameworks.conventions import LOSS_FUNCTION_NAME, LOSS_METHOD_NAME, TRAINED_MODEL_NAME
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name

MOST_SOURCES = 32


def leaves(values: Iterable[Value], depth: int = 3) -> tuple[Value, ...]:
    """What these values hold now that a graph or a rank could come from."""
    found: list[Value] = []
    for value in values:
        if isinstance(value, (Unknown, Rank)):
            found.append(value)
        elif isinstance(value, Container) and depth:
            found += leaves(value.contents(), depth - 1)
        elif isinstance(value, Instance) and value.cls.is_dataclass and depth:
            found += leaves(value.slots.values.values(), depth - 1)
        elif isinstance(value, Choice):
            if any(isinstance(option, Container) for _, option in value.options):
                found += leaves((option for _, option in value.options), depth)
            elif any(isinstance(option, (Unknown, Rank)) for _, option in value.options):
                found.append(value)
    return tuple(found[-MOST_SOURCES:])


def fresh(m: Machine) -> Unknown:
    """A tensor with no graph."""
    return Unknown(role="tensor", made_at=m.site.location)


def derive(m: Machine, operands: Iterable[Value], *, tensor: bool = False) -> Unknown:
    """The result of a differentiable operation. It is a tensor if an operand is."""
    sources = leaves(operands)
    tensor = tensor or any(is_tensor(option) for source in sources for _, option in options(source))
    made = Unknown(role="tensor" if tensor else "", sources=sources, tracked=_recorded(m), made_at=m.site.location)
    return _following_checkpoints(made)


def _recorded(m: Machine) -> Condition:
    """Settled now, since a long path may be replaced by an opaque test before anyone asks."""
    grad = m.state(ThreadState).grad
    return grad if grad is ALWAYS or grad & m.path else NEVER


def weights(m: Machine, *, needs_proof: bool = False) -> Unknown:
    """Where a graph starts. In library code the caller may have turned autograd off."""
    return Unknown(role="tensor", origin=m.site.location, tracked=ALWAYS, needs_proof=needs_proof or m.library)


def alias(value: Value) -> Value:
    return choose(
        (when, Unknown(one.name, one.role, sources=(one,), tracked=ALWAYS, selects=True, made_at=one.made_at))
        if isinstance(one, Unknown) and one.role not in ("model", "optimizer") and not one.input
        else (when, one)
        for when, one in options(value)
    )


def part(whole: Value, name: str = "") -> Unknown:
    """An item or attribute. Only a tensor's parts, and a model's usual outputs, are sure to share its graph."""
    if not isinstance(whole, Unknown):
        return Unknown(name, owner=whole)
    sure = whole.role in ("tensor", "parameter") or (whole.role == "output" and name in table.MODEL_OUTPUTS)
    role = "tensor" if sure else whole.role if whole.role in ("output", "batch") else ""
    made = Unknown(name, role, None, (whole,), ALWAYS, needs_proof=not sure, made_at=whole.made_at, owner=whole)
    made.loaded = whole.loaded
    return made


def opaque_result(m: Machine, arguments: Arguments, receiver: Value = MISSING) -> Unknown:
    """What a function that the scan cannot see returns."""
    sources = leaves([receiver, *arguments.values()])
    name = last_name(m.site.node.callee) if isinstance(m.site.node, ir.Call) and m.loops else ""
    if name == "scale" and len(arguments.positional) == 1 and leaves(arguments.positional):
        return derive(m, arguments.positional)  # a gradient scaler's
    if name == "apply" and receiver is MISSING:
        return derive(m, arguments.positional)  # called on a class, which is a `torch.autograd.Function`
    if LOSS_METHOD_NAME.search(name):
        sources += (_guessed(weights(m, needs_proof=True)),)
    # A criterion that a config or a caller picked is differentiable, whichever it is.
    needs_proof = not LOSS_FUNCTION_NAME.search(name)
    made = Unknown(sources=sources, tracked=_recorded(m), needs_proof=needs_proof, made_at=m.site.location)
    return _following_checkpoints(made if needs_proof else _guessed(made))


def _guessed(made: Unknown) -> Unknown:
    made.slots.values[GUESSED] = TRUE
    return made


def is_called_as_a_model(m: Machine, callee: Unknown, arguments: Arguments) -> bool:
    """An object of unknown class that has a model's name and is given a batch, not the arguments of a constructor."""
    if not m.loops or not TRAINED_MODEL_NAME.match(callee.name):
        return False
    in_a_step = any(one.over_batches or one.repeats_a_step for one in m.context.outwards())
    return in_a_step or any(map(is_tensor, arguments.values()))


def _following_checkpoints(made: Unknown) -> Unknown:
    operands = [one for source in made.sources for _, one in options(source) if isinstance(one, Unknown)]
    for load in (operand.loaded for operand in operands if operand.loaded):
        made.loaded = load
    return made


def changes_in_place(method: str) -> bool:
    return method.endswith("_") and not method.startswith("_")


def share_change(m: Machine, before: Value, after: Value) -> None:
    """A tensor that a helper changes in place also changes for the callers that hold it, or whose objects do."""
    frame = m.frame.caller if m.loops and is_tensor(before) and m.state(ThreadState).grad & m.path else None
    while frame:
        places = [frame.scope.slots, *([frame.receiver.slots] if isinstance(frame.receiver, Instance) else ())]
        for slots in places:
            unknowns = [(key, held) for key, held in slots.values.items() if type(held) is Unknown]
            for key in [key for key, held in unknowns if before in (held, narrow(held, m.path))]:
                m.write(slots, key, after)
        frame = frame.caller


class _Joins(dict[Value, tuple[Value, ...]]):
    """The parts of each tensor that a loop has joined."""


def _note_joined(m: Machine, result: Unknown, parts: tuple[Value, ...]) -> None:
    m.state(_Joins)[result] = parts
    m.emit(Concatenated(m.now(), result, parts))


def _still_joined(m: Machine, method: str, before: Value, after: Unknown) -> Unknown:
    if method in table.SAME_VALUES and isinstance(before, Unknown) and (parts := m.state(_Joins).get(before)):
        after.sources = after.sources or (before,)  # so that the loop is seen to carry it; no graph comes with that
        _note_joined(m, after, parts)
    return after


def call_function(m: Machine, name: str, arguments: Arguments) -> Value:
    """A function of `torch` or `torch.nn.functional`, or a tensor's method with the tensor first."""
    if name in table.HOOK_METHODS and isinstance(leaf := arguments.get(0), Unknown) and leaf.origin:
        return memory.call_method(m, leaf, name, arguments) or Unknown()
    if name in table.NOT_TENSORS:
        return Unknown()
    placing.new_tensor(m, name, arguments)
    if name in table.FACTORIES or name == "requires_grad_":
        wanted = arguments.get(1 if name == "requires_grad_" else None, "requires_grad")
        wanted = Const(name == "requires_grad_") if wanted is MISSING or isinstance(wanted, Unknown) else wanted
        leaf = weights(m)
        leaf.tracked, leaf.made_at = truth(m, wanted), m.site.location
        return leaf
    if name in table.WITHOUT_GRAPH:
        return _still_joined(m, name, arguments.get(0), fresh(m))
    operands = arguments.values()[:1] if name.endswith("_as") else arguments.values()
    result = derive(m, operands, tensor=True)
    if changes_in_place(name):
        share_change(m, arguments.get(0), result)
    if name in table.JOINS and m.loops and isinstance(parts := arguments.get(0, "tensors"), Container):
        _note_joined(m, result, tuple(parts.contents()))
    _still_joined(m, name, arguments.get(0), result)
    dimension = arguments.keywords.get("dim") or arguments.get(1)
    along = "dim" in arguments.keywords or isinstance(dimension, Const)
    if name in table.ALWAYS_PAIRS or (name in table.PAIRS_ALONG_A_DIMENSION and along):
        return sequence("tuple", [result, fresh(m)])
    return result
