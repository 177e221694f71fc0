"""Models: forward passes, train and eval mode, and freezing."""

from auditor.analysis.domain.choices import boolean, or_else, when_equal
from auditor.analysis.domain.conditions import ALWAYS, Condition, work_done
from auditor.analysis.domain.graphs import unknowns_in
from auditor.analysis.domain.model_parts import is_model, parts_of, whole_of
from auditor.analysis.domain.values import FALSE, TRUE, Arguments, Instance, Marker, Unknown, Value, sequence
from auditor.analysis.interpreter.libraries import memory
from auditor.analysis.interpreter.python import attributes, calls
from auditor.analysis.interpreter.python.machine import WORK_BUDGET, Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.interpreter.tracking import forwards, optimizers, recomputation, saving, tensors, wrapping
from auditor.analysis.interpreter.tracking.state import ThreadState
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.device import StateRestored
from auditor.analysis.timeline.events.models import EvalModeWanted, LibraryPass, TrainModeSet
from auditor.frameworks.tensors import MODEL_METHODS

# Hidden attributes. Only a model that was loaded in eval mode has the first.
TRAINING, FROZEN = "<training>", "<frozen>"

_RETURN_THE_MODEL = frozenset({"cpu", "half", "float", "double", "bfloat16", "type", "to_empty", "apply"})
# Models with many variants must leave work for the training loop around them.
LAYER_BUDGET = WORK_BUDGET // 5


class _Spent:
    """The work of the forward passes that have ended, and when the present one began."""

    earlier = 0
    began = 0


def is_model_method(name: str) -> bool:
    return name in MODEL_METHODS or name in _RETURN_THE_MODEL or name in ("to", "cuda")


def run(m: Machine, model: Instance | Unknown, arguments: Arguments) -> Value:
    spent, is_outermost = m.state(_Spent), m.context.nearest("forward") is None
    if is_outermost:
        spent.began = work_done()
    with m.inside("forward"):
        has_budget = is_outermost or m.library or spent.earlier + work_done() - spent.began < LAYER_BUDGET
        output = wrapping.running(m, model, lambda: _forward(m, model, arguments, has_budget=has_budget))
    if is_outermost:
        spent.earlier += work_done() - spent.began
    return output


def _forward(m: Machine, model: Instance | Unknown, arguments: Arguments, *, has_budget: bool) -> Value:
    visible = isinstance(model, Instance) and TRAINING not in model.slots.values
    forward = attributes.defined(m, model, "forward") if visible and isinstance(model, Instance) else None
    if forward and has_budget:
        return calls.call(m, forward, arguments)
    if forward:
        m.limits["the models have too many paths, so the inner layers of later forward passes were not followed"] = None
    output = opaque_output(m, model, arguments)
    _note_eval_mode_wanted(m, model, ~m.state(ThreadState).grad)
    recomputation.note_forward(m, model, arguments, output)
    return output


def opaque_output(m: Machine, model: Instance | Unknown, arguments: Arguments, *, needs_proof: bool = False) -> Unknown:
    weights = _weights(m, model, needs_proof=needs_proof)
    output = tensors.derive(m, [weights, *arguments.values()])
    output.role = "output"
    # The code of an unpickled model is unseen, and may detach what it returns.
    output.needs_proof = isinstance(model, Unknown) and model.loaded is not None
    forwards.note_layer_run(m, model, weights, output, m.read(model.slots, TRAINING))
    return output


def _weights(m: Machine, model: Instance | Unknown, *, needs_proof: bool = False) -> Unknown:
    weights = tensors.weights(m, needs_proof=needs_proof)
    weights.tracked = ~when_equal(m.read(model.slots, FROZEN), TRUE)
    return weights


def call_method(m: Machine, owner: Value, name: str, arguments: Arguments) -> Value | None:
    """None if it is not one of a model's methods."""
    if result := recomputation.note_method(m, owner, name, arguments) or memory.call_method(m, owner, name, arguments):
        return result
    if name == "load_state_dict":
        m.emit(StateRestored(m.now(), arguments.get(0, "state_dict")))
        return Unknown()
    if not isinstance(owner, (Unknown, Instance)):
        return None
    if name in MODEL_METHODS and isinstance(owner, Unknown) and not owner.role:
        owner.role = "model"
    if name in ("train", "eval"):
        set_mode(m, owner, FALSE if name == "eval" else or_else(arguments.get(0, "mode"), TRUE))
        return owner
    if name == "zero_grad":
        optimizers.recognise(m, owner)
    if name == "generate":
        m.emit(LibraryPass(m.now()))
        _note_eval_mode_wanted(m, owner, ALWAYS)
    if name == "apply" and is_model(owner):
        calls.call(m, arguments.get(0, "fn"), Arguments([Unknown(role="model", owner=owner)]))
    if name in MODEL_METHODS:
        item = _weights(m, owner) if "parameters" in name else Unknown()
        item.role, item.owner = "parameter" if "parameters" in name else "model", owner
        item.slots.values[optimizers.TAKEN] = Marker(Event(m.now()))
        return sequence("list", [sequence("tuple", [Unknown(), item]) if "named" in name else item], exact=False)
    if name in ("requires_grad_", "freeze", "unfreeze") and (isinstance(owner, Instance) or owner.role):
        set_trainable(m, owner, or_else(arguments.get(0, "requires_grad"), FALSE if name == "freeze" else TRUE))
        return owner
    if name == "detach_" and isinstance(owner, Unknown) and owner.role == "parameter":
        set_trainable(m, owner, FALSE)
        return owner
    if name == "forward" and is_model(owner):
        return wrapping.running(m, owner, lambda: opaque_output(m, owner, arguments))
    if name in _RETURN_THE_MODEL and is_model(owner):
        return owner
    result = saving.note_method(m, owner, name, arguments)
    if result is None and name != "generate" and wrapping.is_inside_a_wrapper(m, owner):
        # A submodule, or a method that runs some.
        return wrapping.running(m, owner, lambda: tensors.opaque_result(m, arguments, owner))
    return result


def set_mode(m: Machine, model: Value, training: Value) -> None:
    """The mode of one part is not followed apart from the whole's, so setting it leaves the whole's unknown."""
    forwards.note_mode(m, model, training)
    whole = whole_of(model)
    _note_eval_mode_wanted(m, whole, when_equal(training, FALSE), explicitly=True)
    m.emit(TrainModeSet(m.now(when_equal(training, TRUE)), parts_of(whole)))
    for part in parts_of(whole if isinstance(model, Unknown) and model.name != "module" else model):
        if TRAINING in part.slots.values and (whole is model or training != FALSE):
            m.write(part.slots, TRAINING, training if whole is model else Unknown())


def _note_eval_mode_wanted(m: Machine, model: Value, when: Condition, *, explicitly: bool = False) -> None:
    if when & m.path and any(TRAINING in part.slots.values for part in parts_of(model)):
        m.emit(EvalModeWanted(m.now(when), explicitly))


def set_trainable(m: Machine, owner: Unknown | Instance, trainable: Value) -> None:
    if isinstance(owner, Unknown) and owner.role == "parameter" and owner.selects:
        # It stands for the parameters of each model that an option or a registry may pick.
        for _, one in unknowns_in(sequence("tuple", owner.sources)):
            if one.role == "parameter":
                set_trainable(m, one, trainable)
        return
    model = owner.owner if isinstance(owner, Unknown) and owner.role == "parameter" else owner
    frozen = boolean(~truth(m, trainable))
    for part in parts_of(model or owner):
        m.write(part.slots, FROZEN, frozen)
