"""Which wrappers a model is under, and which of them a forward pass goes through."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.model_parts import owners_of
from auditor.analysis.domain.values import Instance, Marker, Unknown, Value, options
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking.state import ThreadState
from auditor.analysis.timeline.events.models import ForwardPass, Wrapped, WrapperUsed

# Hidden attributes: of a wrapper, and of the module that it wraps.
WRAPS, WRAPPED = "<wraps>", "<wrapped>"


class Running(Struct):
    """The models and the wrappers whose forward pass is under way, outermost first."""

    models: list[Value] = []
    wraps: list[Wrapped] = []


def wrap(m: Machine, event: Wrapped) -> None:
    marker = Marker(m.emit(event))
    if event.wrapper:
        event.wrapper.slots.values[WRAPS] = marker
    elif event.kind != "fully_shard":
        return
    for _, module in options(event.module):
        if isinstance(module, (Instance, Unknown)):
            m.write(module.slots, WRAPPED if event.wrapper else WRAPS, marker)


def wraps_of(m: Machine, model: Value, key: str = WRAPS) -> Iterator[tuple[Condition, Wrapped]]:
    for when, marker in options(m.read(model.slots, key)) if isinstance(model, (Instance, Unknown)) else ():
        if isinstance(marker, Marker) and isinstance(marker.event, Wrapped):
            yield when, marker.event


def note_used(m: Machine, model: Value, member: str) -> None:
    for when, event in wraps_of(m, model):
        m.emit(WrapperUsed(m.now(when), event, member))


def is_inside_a_wrapper(m: Machine, value: Value) -> bool:
    """Whether it is a wrapped module, or something that was taken from one."""
    return any(any(wraps_of(m, owner, WRAPPED)) for owner in owners_of(value))


def running(m: Machine, model: Instance | Unknown, forward: Callable[[], Value]) -> Value:
    state = m.state(Running)
    noted = not state.models or WRAPPED in model.slots.values
    run = m.emit(ForwardPass(m.now(m.state(ThreadState).grad), model, tuple(state.wraps), Unknown())) if noted else None
    if any(event.wrapper is None for _, event in wraps_of(m, model)):
        note_used(m, model, "forward")
    state.models.append(model)
    try:
        output = forward()
    finally:
        state.models.pop()
    if run:
        run.output = output
    return output


def through(m: Machine, wrapper: Value, forward: Callable[[], Value]) -> Value:
    note_used(m, wrapper, "forward")
    state = m.state(Running)
    outer, state.wraps = state.wraps, [*state.wraps, *(event for _, event in wraps_of(m, wrapper))]
    try:
        return forward()
    finally:
        state.wraps = outer
