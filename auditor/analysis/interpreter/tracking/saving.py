"""Reading a model's weights in order to save them."""

from auditor.analysis.domain.choices import when_equal
from auditor.analysis.domain.conditions import NEVER, RANK_ZERO, new_condition
from auditor.analysis.domain.model_parts import is_model, whole_of
from auditor.analysis.domain.values import MISSING, NONE, Arguments, Instance, Unknown, Value, options
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import wrapping
from auditor.analysis.timeline.events.models import StateTaken, WeightsGathered, WeightsSaved
from auditor.frameworks.sharding import GATHERING_METHODS

# What a model or an engine holds that can be saved too.
_ACCESSORIES = ("config", "tokenizer", "processor", "extractor", "optimizer", "scheduler", "scaler")


def note_method(m: Machine, owner: Value, name: str, arguments: Arguments) -> Value | None:
    """For a method that the scan knows only by its name. Gives a value for a state dict alone."""
    if name in GATHERING_METHODS:
        m.emit(WeightsGathered(m.now()))
        if name.endswith("state_dict"):
            # The first rank gets the weights, and the others may get None.
            return Unknown(made_at=m.site.location, tests={("==", None): ~RANK_ZERO & new_condition()})
    elif name == "state_dict" and _has_weights(owner):
        return take_state(m, owner)
    elif name == "save" and isinstance(owner, Instance) and owner.cls.name == "Accelerator":
        m.emit(WeightsSaved(m.now(), None, arguments.get(0, "obj")))
    elif name in ("save_pretrained", "_save"):
        state = arguments.keywords.get("state_dict", MISSING)
        by_itself = when_equal(state, MISSING, NONE)
        if name == "save_pretrained" and _has_weights(owner) and not arguments.more_keywords:
            m.emit(WeightsSaved(m.now(by_itself), owner, None))
        m.emit(WeightsSaved(m.now(~by_itself), None, state))
    return None


def _has_weights(owner: Value) -> bool:
    is_accessory = isinstance(owner, Unknown) and owner.name.endswith(_ACCESSORIES)
    return is_model(owner) or (is_model(whole_of(owner)) and not is_accessory)


def take_state(m: Machine, model: Value) -> Unknown:
    for when, one in options(model):
        with m.assuming(when):
            wrapping.note_used(m, one, "state_dict")
    state = Unknown(made_at=m.site.location, tests={("==", None): NEVER})
    m.emit(StateTaken(m.now(), model, state))
    return state
