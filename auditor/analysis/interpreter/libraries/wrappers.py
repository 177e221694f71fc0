"""The effects with which stubs describe optimizers, wrappers, checkpointed calls and saves."""

from typing import cast

from auditor.analysis.domain.choices import or_else, when_equal
from auditor.analysis.domain.model_parts import is_model
from auditor.analysis.domain.values import (
    FALSE,
    NONE,
    Arguments,
    Bound,
    Const,
    Container,
    Instance,
    Marker,
    Unknown,
    Value,
    options,
    string_of,
)
from auditor.analysis.interpreter.libraries import native
from auditor.analysis.interpreter.python import calls
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.interpreter.tracking import optimizers, recomputation, saving, wrapping
from auditor.analysis.interpreter.tracking.state import ThreadState
from auditor.analysis.timeline.events.models import (
    CheckpointedRun,
    CheckpointingAsked,
    PolicySet,
    WeightsGathered,
    WeightsSaved,
    Wrapped,
    WrapperKind,
)


@native("fx.optimize")
def _optimize(m: Machine, arguments: Arguments) -> Value:
    """(optimizer, parameters)"""
    if isinstance(optimizer := arguments.get(0), Instance):
        optimizers.note_built(m, optimizer, arguments.get(1))
    return NONE


@native("fx.wrap")
def _wrap(m: Machine, arguments: Arguments) -> Value:
    """(kind, module, wrapper=None, *, replaces=False, finds_unused=False, asked_at=None, default_of="")"""
    wrapper, asked_at = arguments.get(2), arguments.keywords.get("asked_at")
    event = Wrapped(
        m.now(),
        cast(WrapperKind, string_of(arguments.get(0))),
        arguments.get(1),
        wrapper if isinstance(wrapper, Instance) else None,
        truth(m, arguments.keywords.get("replaces", FALSE)),
        truth(m, arguments.keywords.get("finds_unused", FALSE)),
        asked_at.at if isinstance(asked_at, Const) else None,
        string_of(arguments.keywords.get("default_of", NONE)) or "",
    )
    wrapping.wrap(m, event)
    return NONE


@native("fx.set_policy")
def _set_policy(m: Machine, arguments: Arguments) -> Value:
    m.emit(PolicySet(m.now()))
    return NONE


@native("fx.was_touched")
def _was_touched(m: Machine, arguments: Arguments) -> Value:
    """(owner, *path): whether the job has read or written that chain of attributes."""
    found = [arguments.get(0)]
    for name in map(string_of, arguments.positional[1:]):
        owners = [one for value in found for _, one in options(value) if isinstance(one, (Instance, Unknown))]
        found = [owner.slots.values[name] for owner in owners if name in owner.slots.values]
    return Const(bool(found))


@native("fx.if_known")
def _if_known(m: Machine, arguments: Arguments) -> Value:
    """(value, otherwise): unlike `fx.known`, it keeps an input."""
    return m.each(arguments.get(0), lambda one: arguments.get(1) if isinstance(one, Unknown) and not one.input else one)


@native("fx.through_wrapper")
def _through_wrapper(m: Machine, arguments: Arguments) -> Value:
    """(wrapper, module, *inputs)"""
    return wrapping.through(m, arguments.get(0), lambda: calls.call(m, arguments.get(1), arguments.skip(2)))


@native("fx.passed_on")
def _passed_on(m: Machine, arguments: Arguments) -> Value:
    """(wrapper, attribute name)"""
    wrapping.note_used(m, arguments.get(0), string_of(arguments.get(1)) or "")
    return NONE


@native("fx.state_of")
def _state_of(m: Machine, arguments: Arguments) -> Value:
    return saving.take_state(m, arguments.get(0))


@native("safetensors.torch.save_file", "accelerate.utils.save")
def _save_weights(m: Machine, arguments: Arguments) -> Value:
    m.emit(WeightsSaved(m.now(), None, arguments.get(0, "tensors")))
    return NONE


@native("fx.gather_weights")
def _gather_weights(m: Machine, arguments: Arguments) -> Value:
    return Marker(m.emit(WeightsGathered(m.now())))


@native("fx.release_weights")
def _release_weights(m: Machine, arguments: Arguments) -> Value:
    """(what `fx.gather_weights` gave)"""
    for _, marker in options(arguments.get(0)):
        if isinstance(marker, Marker) and isinstance(marker.event, WeightsGathered):
            marker.event.until = len(m.events)
    return NONE


@native("fx.checkpoint")
def _checkpoint(m: Machine, arguments: Arguments) -> Value:
    """(package, use_reentrant, function, *inputs)"""
    package, mode, function, inputs = *arguments.positional[:3], arguments.skip(3)
    api, reentrant = string_of(package) or "", recomputation.is_reentrant(m, mode)
    default_of = api if when_equal(mode, NONE) & m.path else ""
    asked = m.emit(CheckpointingAsked(m.now(), function, reentrant, default_of, api=api))
    output = calls.call(m, function, inputs)
    owners = [one.receiver if isinstance(one, Bound) else one for _, one in options(function)]
    owners += m.state(wrapping.Running).models
    m.emit(CheckpointedRun(m.now(m.state(ThreadState).grad), asked, tuple(owners), list(inputs.values()), output))
    return output


@native("fx.ask_for_checkpointing")
def _ask_for_checkpointing(m: Machine, arguments: Arguments) -> Value:
    """(model): in a way whose effects are not followed."""
    m.emit(CheckpointingAsked(m.now(), or_else(arguments.get(0), NONE)))
    return NONE


@native("fx.replace_models")
def _replace_models(m: Machine, arguments: Arguments) -> Value:
    """(tuple, function): each item keeps its place, however many there are."""
    items, function = arguments.positional
    assert isinstance(items, Container)

    def one(value: Value) -> Value:
        return calls.call(m, function, Arguments([value])) if is_model(value) else value

    return Container("tuple", [(when, m.each(item, one)) for when, item in items.items], exact=items.exact)
