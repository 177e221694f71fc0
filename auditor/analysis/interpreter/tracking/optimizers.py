"""Traces an optimizer's parameters back to the models that they were read from."""

from collections.abc import Iterator

from auditor.analysis.domain.model_parts import is_model
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import TRUE, Container, Instance, Marker, Unknown, Value, options, string_of
from auditor.analysis.interpreter.python import attributes
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.models import OptimizerBuilt, OptimizerRecognised

# Hidden attributes: when a parameter was read from its model, and that an object is known for an optimizer.
TAKEN, _RECOGNISED = "<taken>", "<optimizer>"


def note_built(m: Machine, optimizer: Instance, parameters: Value) -> None:
    cls, now = optimizer.cls, Event(m.now())
    package = "project" if cls.in_project else string_of(attributes.get(m, optimizer, "_package")) or ""
    # `parameters()` is lazy, so they are read only now unless the script has collected them itself.
    lazy = isinstance(parameters, Container) and parameters.made_at is None and not parameters.exact
    found = [(model, now if lazy or not at else at) for model, at in dict.fromkeys(_models_behind(parameters))]
    m.emit(OptimizerBuilt(now.moment, optimizer, cls.name, package, found))


def recognise(m: Machine, made: Value) -> None:
    """What an unseen call made of parameters shows itself to be an optimizer when its gradients are cleared."""
    if not isinstance(made, Unknown) or made.role or made.owner or not made.made_at or _RECOGNISED in made.slots.values:
        return
    found = [(model, at) for model, at in dict.fromkeys(_models_behind(made)) if at]
    if found:
        made.slots.values[_RECOGNISED] = TRUE
        last = max((taken.moment for _, taken in found), key=lambda moment: moment.order)
        m.emit(OptimizerRecognised(last._replace(site=Site.at(made.made_at), guard=last.guard & m.path), found))


def _models_behind(parameters: Value, depth: int = 8) -> Iterator[tuple[Value, Event | None]]:
    for _, one in options(parameters) if depth else ():
        if isinstance(one, Unknown) and isinstance(taken := one.slots.values.get(TAKEN), Marker) and one.owner:
            yield one.owner, taken.event
        elif is_model(one):
            yield one, None
        elif isinstance(one, (Container, Unknown)):
            for held in one.contents() if isinstance(one, Container) else one.sources:
                yield from _models_behind(held, depth - 1 if isinstance(one, Container) else depth // 2)
