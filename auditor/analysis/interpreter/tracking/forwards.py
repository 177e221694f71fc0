"""Records each call of a model, with the grad mode and the eval mode that its layers ran in."""

from auditor.analysis.domain.choices import when_equal
from auditor.analysis.domain.conditions import NEVER, Condition
from auditor.analysis.domain.model_parts import is_model, parts_of, whole_of
from auditor.analysis.domain.values import FALSE, Instance, Unknown, Value
from auditor.analysis.interpreter.python.machine import Frame, Machine
from auditor.analysis.interpreter.tracking import forward_hooks, wrapping
from auditor.analysis.interpreter.tracking.state import ThreadState
from auditor.analysis.timeline.events.base import Context
from auditor.analysis.timeline.events.memory import EvalModeSet, ModelRun


class _Modes:
    """Kept apart from the objects' attributes, where each change would make a loop run twice."""

    def __init__(self) -> None:
        self.evaluating: dict[Value, tuple[Condition, EvalModeSet | None]] = {}
        self.maybe_frozen: set[Value] = set()
        # The call of a model that is under way, and where it was entered.
        self.run: ModelRun | None = None
        self.entry: Context | None = None


def note_mode(m: Machine, model: Value, training: Value) -> None:
    evaluating, off = m.state(_Modes).evaluating, when_equal(training, FALSE)
    event = m.emit(EvalModeSet(m.now(off), model)) if off else None
    for part in parts_of(model):
        before, set_by = evaluating.get(part, (NEVER, None))
        # It is read only on paths that continue this one, so what the object was born under goes without saying.
        here = m.path.given(part.slots.born)
        evaluating[part] = ((here & off) | (~here & before)).within(24), event or set_by


def note_maybe_frozen(m: Machine, value: Unknown) -> None:
    """`requires_grad_` was called on it before anything showed whether it is a model or a tensor."""
    m.state(_Modes).maybe_frozen.add(value)


def may_be_frozen(m: Machine, *values: Value) -> bool:
    return not m.state(_Modes).maybe_frozen.isdisjoint(values)


def note_layer_run(m: Machine, layer: Instance | Unknown, weights: Unknown, output: Unknown, mode: Value) -> None:
    """`mode` is what a pretrained model's `training` is known to be."""
    modes = m.state(_Modes)
    entry = _way_into_the_model(m)
    if entry and modes.run and modes.entry is entry:
        run = modes.run
    else:
        moment = m.now()._replace(site=entry.site, context=entry.parent) if entry and entry.parent else m.now()
        run = m.emit(ModelRun(moment, layer, NEVER, NEVER))
        modes.run, modes.entry = run, entry
    run.weights.append(weights)
    run.outputs.append(output)
    forward_hooks.run(m, layer, output)
    # Code that makes the grad mode depend on something has its reasons.
    is_on = m.path.implies(m.state(ThreadState).grad)
    if run.recorded_in_eval_mode or not is_on or may_be_frozen(m, layer, whole_of(layer)):
        return
    if any(_is_known_to_train(m, model) for model in (layer, *m.state(wrapping.Running).models)):
        return
    recorded = weights.tracked.surely_on(m.path)
    evaluating, set_by = _mode_of(modes, layer)
    run.recorded = run.recorded or recorded
    run.recorded_in_eval_mode = recorded & (evaluating | when_equal(mode, FALSE))
    run.mode_set = set_by if recorded & evaluating else None


def _is_known_to_train(m: Machine, model: Value) -> bool:
    """Under `if model.training:`, whichever mode the scan has seen it put in."""
    flag = model.slots.values.get("training") if isinstance(model, Instance | Unknown) else None
    return isinstance(flag, Unknown) and m.path.implies(flag.tests.get(("bool", None), NEVER))


def _mode_of(modes: _Modes, layer: Value | None) -> tuple[Condition, EvalModeSet | None]:
    """A part that the scan never saw the model get is in the mode of its whole."""
    while layer is not None and layer not in modes.evaluating:
        layer = layer.owner if isinstance(layer, Unknown) else None
    return modes.evaluating[layer] if layer is not None else (NEVER, None)


def _way_into_the_model(m: Machine) -> Context | None:
    """The outermost forward pass. Or, for `model.encode(x)`, the call of the method in which the layers run."""
    contexts = list(m.context.outwards())
    depth = max((index for index, context in enumerate(contexts) if context.kind == "forward"), default=-1)
    entry = contexts[depth] if depth >= 0 else None
    for context in contexts[depth + 1 :]:
        if context.kind == "loop" and context.over_batches:
            break
        if context.kind == "call":
            is_root = context.parent is None or context.parent.kind == "library"
            if is_root or not _is_method_of_a_model(m.frame, context.name):
                break
            entry = context
    return entry


def _is_method_of_a_model(frame: Frame | None, name: str) -> bool:
    """A LightningModule's methods are the loop's body, and no part of the model."""
    while frame:
        definition, receiver = frame.scope.definition, frame.receiver
        if definition and name.endswith(f".{definition.name}") and isinstance(receiver, Instance):
            return is_model(receiver) and all(cls.name != "LightningModule" for cls in receiver.cls.lineage)
        frame = frame.caller
    return False
