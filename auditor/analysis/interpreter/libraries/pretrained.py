"""What the stubs of Transformers and PEFT ask about a load, an adapter or a trainer."""

import json

from msgspec import Struct

from auditor.analysis.domain.choices import boolean
from auditor.analysis.domain.conditions import NEVER, Condition
from auditor.analysis.domain.launch_values import value_in
from auditor.analysis.domain.model_parts import is_opaque
from auditor.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Const,
    Container,
    Instance,
    Unknown,
    Value,
    options,
    string_of,
)
from auditor.analysis.interpreter.libraries import native
from auditor.analysis.interpreter.python import containers
from auditor.analysis.interpreter.python.machine import Frame, Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.interpreter.tracking import recomputation
from auditor.frameworks.conventions import EMBEDDING_NAME

_LOADER_CONFIG = "HfDeepSpeedConfig"


class _Partitioning(Struct):
    # Inside `with deepspeed.zero.Init()`.
    on: Condition = NEVER


@native("fx.partitioning")
def _partitioning(m: Machine, arguments: Arguments) -> Value:
    """Sets that state if it is given one, and returns what it was."""
    state = m.state(_Partitioning)
    before = boolean(state.on)
    if arguments.positional:
        state.on = m.on_path(truth(m, arguments.get(0)), state.on)
    return before


@native("fx.holds_loader_config")
def _holds_loader_config(m: Machine, arguments: Arguments) -> Value:
    """Transformers keeps only a weak reference to an `HfDeepSpeedConfig`, so the job must still hold it."""
    if not any(name.endswith(_LOADER_CONFIG) for name in m.described):
        return FALSE
    held = [value for module in (m.main, *m.modules.values()) if module.shown for value in module.slots.values.values()]
    frame: Frame | None = m.frame
    while frame:
        held, frame = [*held, *frame.scope.slots.values.values()], frame.caller
    pending = [one for value in held for _, one in options(value)]
    seen: set[int] = set()
    for value in pending:
        if isinstance(value, Instance) and value.cls.name == _LOADER_CONFIG:
            return TRUE
        if id(value) not in seen:
            seen.add(id(value))
            slots = getattr(value, "slots", None)
            inner = value.contents() if isinstance(value, Container) else slots.values.values() if slots else ()
            pending += [one for each in inner for _, one in options(each)]
    return FALSE


@native("fx.as_launched")
def _as_launched(m: Machine, arguments: Arguments) -> Value:
    """(value, *switches): an input's value under the first launch command that turns one of the switches on."""
    switches = arguments.positional[1:]
    turning_on = (launch for launch in m.launches if any(value_in(one, launch) == TRUE for one in switches))
    launch = next(turning_on, m.launches[0] if m.launches else None)

    def one(value: Value) -> Value:
        given = value_in(value, launch) or Unknown()
        text = string_of(given) if given is not value else None
        return _from_flag(m, text) if text else given

    return m.each(arguments.get(0), one)


def _from_flag(m: Machine, text: str) -> Value:
    try:
        parsed = json.loads(text.lower())
    except (ValueError, RecursionError):
        return Unknown()
    if not isinstance(parsed, dict):
        return Const(parsed) if isinstance(parsed, bool) else Unknown()
    made = containers.new(m, "dict")
    made.entries.values.update(
        {key: Const(held) if isinstance(held, bool) else Unknown() for key, held in parsed.items()}
    )
    return made


@native("fx.trainer_checkpoints")
def _trainer_checkpoints(m: Machine, arguments: Arguments) -> Value:
    """(model, settings)"""
    recomputation.enable(m, arguments.get(0), arguments.get(1), by_trainer=True)
    return NONE


@native("fx.freeze_embeddings")
def _freeze_embeddings(m: Machine, arguments: Arguments) -> Value:
    recomputation.freeze_embeddings(m, arguments.get(0))
    return NONE


@native("fx.is_input")
def _is_input(m: Machine, arguments: Arguments) -> Value:
    return m.each(arguments.get(0), lambda one: Const(isinstance(one, Unknown) and one.input is not None))


@native("fx.names_embeddings")
def _names_embeddings(m: Machine, arguments: Arguments) -> Value:
    """(list of module names). True also if one is not known."""
    names = arguments.get(0)
    texts = [string_of(one) for name in getattr(names, "contents", tuple)() for _, one in options(name)]
    return Const(any(text is None or EMBEDDING_NAME.search(text) for text in texts))


@native("fx.is_pretrained_class")
def _is_pretrained_class(m: Machine, arguments: Arguments) -> Value:
    """True also if the model's class is not known."""

    def one(model: Value) -> Value:
        known = isinstance(model, Instance) and not model.cls.open
        return Const(not known or is_opaque(model))

    return m.each(arguments.get(0), one)


@native("fx.is_trl_trainer")
def _is_trl_trainer(m: Machine, arguments: Arguments) -> Value:
    trainer = arguments.get(0)
    bases = [cls.name for cls in trainer.cls.lineage if not cls.in_project] if isinstance(trainer, Instance) else []
    return Const(any(name.endswith("Trainer") and name not in ("Trainer", "Seq2SeqTrainer") for name in bases))
