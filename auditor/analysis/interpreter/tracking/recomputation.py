"""Gradient checkpointing: where it is turned on, in which mode, and whether its inputs need a gradient."""

from packaging.version import Version

from auditor.analysis.domain.choices import or_else, when_equal
from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition, any_of
from auditor.analysis.domain.model_parts import owners_of, parts_of
from auditor.analysis.domain.values import (
    FALSE,
    MISSING,
    NONE,
    TRUE,
    Arguments,
    Container,
    Instance,
    Marker,
    Unknown,
    Value,
    options,
)
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.interpreter.tracking import models, wrapping
from auditor.analysis.interpreter.tracking.state import ThreadState
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.models import CheckpointedRun, CheckpointingAsked, Forward
from auditor.frameworks.sharding import ABOUT_CHECKPOINTING, CHECKPOINTING_OFF, CHECKPOINTING_ON

# Hidden attributes of a model.
_ENABLED, _FROZEN_BY, _FED = "<checkpointing>", "<frozen embeddings>", "<input grads>"

_FEEDING_METHODS = ("enable_input_require_grads", "register_forward_hook", "register_forward_pre_hook")


def note_method(m: Machine, owner: Value, name: str, arguments: Arguments) -> Value | None:
    """None unless it is one of Transformers' switches."""
    if name in CHECKPOINTING_ON:
        enable(m, owner, or_else(arguments.get(0, name.replace("enable", "kwargs")), NONE))
        return NONE
    if name in CHECKPOINTING_OFF:
        _mark(m, owner, _ENABLED, NONE)
        return NONE
    if name in _FEEDING_METHODS or name == "get_input_embeddings":
        # What the script then does with the embeddings is not followed.
        feed_inputs(m, owner)
    elif ABOUT_CHECKPOINTING.search(name) and "disable" not in name:
        m.emit(CheckpointingAsked(m.now(), owner))
    return None


def enable(m: Machine, model: Value, settings: Value, *, by_trainer: bool = False) -> None:
    modern = Version(m.versions["transformers"].version).major >= 5
    by_default = when_equal(settings, NONE)
    reentrant = (NEVER if modern else by_default) | _asks_for_reentrant(m, settings)
    default_of = "transformers" if reentrant & by_default & m.path else ""
    _mark(m, model, _ENABLED, Marker(m.emit(CheckpointingAsked(m.now(), model, reentrant, default_of, by_trainer))))
    if modern:
        feed_inputs(m, model)


def is_reentrant(m: Machine, given: Value) -> Condition:
    """What torch makes of `use_reentrant`. A value that cannot be known is taken for False."""
    return any_of(
        when & (ALWAYS if one in (MISSING, NONE) else NEVER if _is_opaque(one) else truth(m, one))
        for when, one in options(given)
    )


def _is_opaque(value: Value) -> bool:
    return isinstance(value, Unknown) and value.input is None


def _asks_for_reentrant(m: Machine, settings: Value) -> Condition:
    return any_of(
        when & is_reentrant(m, m.read(one.entries, "use_reentrant"))
        for when, one in options(settings)
        if isinstance(one, Container) and one.exact and one.entries.values
    )


def freeze_embeddings(m: Machine, model: Value) -> None:
    """As an adapter does. PEFT feeds the inputs of a model that has checkpointing on by then."""
    for part in parts_of(model):
        with m.assuming(when_equal(m.read(part.slots, _ENABLED), MISSING, NONE)) as possible:
            if possible:
                m.write(part.slots, _FROZEN_BY, Marker(Event(m.now())))


def feed_inputs(m: Machine, model: Value) -> None:
    for owner in owners_of(model):
        _mark(m, owner, _FED, TRUE)


def note_forward(m: Machine, model: Instance | Unknown, arguments: Arguments, output: Unknown) -> None:
    """Of a model that cannot be seen into."""
    in_eval_mode = when_equal(m.read(model.slots, models.TRAINING), FALSE)
    for when, asked in _marks(m, model, _ENABLED):
        assert isinstance(asked, CheckpointingAsked)
        on = when & m.state(ThreadState).grad
        if models.TRAINING in model.slots.values:
            m.emit(Forward(m.now(on), model, asked, in_eval_mode, output))
        # Embeddings that the caller computes may come from layers that are trained.
        freezes = [] if "inputs_embeds" in arguments.keywords else _marks(m, model, _FROZEN_BY)
        starved = any_of(frozen for frozen, _ in freezes) & ~when_equal(m.read(model.slots, _FED), TRUE).possibly()
        moment, owners = m.now(on & ~in_eval_mode), tuple(m.state(wrapping.Running).models)
        m.emit(CheckpointedRun(moment, asked, owners, None, output, starved, freezes[0][1] if freezes else None))


def _mark(m: Machine, model: Value, key: str, value: Value) -> None:
    for part in parts_of(model):
        m.write(part.slots, key, value)


def _marks(m: Machine, model: Instance | Unknown, key: str) -> list[tuple[Condition, Event]]:
    return [(when, mark.event) for when, mark in options(m.read(model.slots, key)) if isinstance(mark, Marker)]
