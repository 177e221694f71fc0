"""Runs a method that no job calls. Its object outlives the call, and a training step is called again and again."""

from collections.abc import Callable
from contextlib import nullcontext

from auditor.analysis.domain.conditions import work_done
from auditor.analysis.domain.values import MISSING, Container, Function, Imported, Instance, Value
from auditor.analysis.interpreter.python import attributes, loops
from auditor.analysis.interpreter.python.machine import Loop, Machine
from auditor.analysis.interpreter.tracking import tensors
from auditor.analysis.interpreter.tracking.unfollowed_calls import has_hooks
from auditor.analysis.timeline.events.base import Context
from auditor.analysis.timeline.events.models import Backward
from auditor.frameworks.conventions import LOSS_CLASS_NAME, STEP_METHOD_NAME
from auditor.sources.python import ir
from auditor.sources.python.walking import walk

MOST_FUNCTIONS = 12


def call_method(m: Machine, function: Function, instance: Instance, call: Callable[[], Value | None]) -> None:
    def step(_: Value) -> None:
        result = call()
        if gives_the_loss and result is not None and (loss := _loss_in(m, result)):
            m.emit(Backward(m.now(), loss))

    trains = _is_one_step(m, function, instance, set())
    gives_the_loss = not trains and _gives_the_loss(function.definition, instance) and _keeps_state(function.definition)
    if trains or gives_the_loss:
        # Under a framework's base class, the name of a step is the framework's own.
        is_guessed = gives_the_loss and not has_hooks(instance.cls)
        with m.inside("guess") if is_guessed else nullcontext(), m.inside("library") as callers:
            callers.repeats_a_step = True
            loops.for_each(m, function.definition, Container("list", exact=False), step)
        return
    # It encloses no event. It is there so that what the method does to the object's containers is recorded.
    lifetime = Context("loop", m.site, m.context, age=work_done())
    m.loops.append(Loop(lifetime))
    try:
        call()
    finally:
        m.loops.pop()


def _gives_the_loss(definition: ir.FunctionDef, instance: Instance) -> bool:
    is_criterion = definition.name in ("forward", "__call__") and LOSS_CLASS_NAME.search(instance.cls.name)
    return bool(is_criterion or STEP_METHOD_NAME.match(definition.name))


def _keeps_state(definition: ir.FunctionDef) -> bool:
    """Whether it adds to one of its object's attributes. Otherwise repeating it would show nothing."""
    for node in walk(definition.body):
        match node:
            case ir.AugmentedAssign(target=place) | ir.Call(callee=ir.Attribute(value=place, name="append" | "update")):
                pass
            case ir.Assign(targets=[place], value=ir.Binary()):
                pass
            case _:
                continue
        if any(isinstance(part, ir.Name) and part.name == "self" for part in walk([place])):
            return True
    return False


def _loss_in(m: Machine, result: Value) -> Value | None:
    """All of it, unless it is a pair or a dict that has the loss beside other things."""
    if isinstance(result, Container) and result.kind == "tuple" and result.items:
        return result.items[0][1]
    if isinstance(result, Container) and (loss := m.read(result.entries, "loss")) is not MISSING:
        return loss
    return result if tensors.leaves([result]) else None


def _is_one_step(m: Machine, function: Function, instance: Instance, seen: set[int]) -> bool:
    """Whether it back-propagates outside any loop: by itself, or through its object's or its module's functions."""
    if id(function.definition) in seen or not function.scope.module.shown or function.definition.name == "backward":
        return False
    seen.add(id(function.definition))
    nodes = list(walk(function.definition.body))
    looped = {id(inner) for node in nodes if isinstance(node, (ir.For, ir.While)) for inner in walk(node.body)}
    for call in (node for node in nodes if isinstance(node, ir.Call) and id(node) not in looped):
        callee: Value | None = None
        match call.callee:
            case ir.Attribute(name="backward"):
                return True
            case ir.Attribute(value=ir.Name(name="self"), name=name):
                callee = attributes.in_class(m, instance.cls.lineage, name)
            case ir.Name(name=name):
                callee = function.scope.module.slots.values.get(name)
        if isinstance(callee, Imported):
            callee = callee.module.slots.values.get(callee.name)
        if isinstance(callee, Function) and len(seen) < MOST_FUNCTIONS and _is_one_step(m, callee, instance, seen):
            return True
    return False
