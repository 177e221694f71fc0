"""Runs a method that no job calls. Its object outlives the call, and a training step is called again and again."""

from collections.abc import Callable

from auditor.analysis.conditions import work_done
from auditor.analysis.events import Context
from auditor.analysis.interpreter import attributes, loops
from auditor.analysis.interpreter.machine import Loop, Machine
from auditor.analysis.values import Container, Function, Imported, Instance, Value
from auditor.sources.python import ir
from auditor.sources.python.walking import walk

MOST_FUNCTIONS = 12


def call_method(m: Machine, function: Function, instance: Instance, call: Callable[[], None]) -> None:
    if _is_one_step(m, function, instance, set()):
        endless = Container("list", exact=False)
        with m.inside("library", "step"):
            loops.for_each(m, function.definition, endless, lambda _: call())
        return
    # It encloses no event. It is there so that what the method does to the object's containers is recorded.
    lifetime = Context("loop", m.site, m.context, age=work_done())
    m.loops.append(Loop(lifetime, in_model=False))
    try:
        call()
    finally:
        m.loops.pop()


def _is_one_step(m: Machine, function: Function, instance: Instance, seen: set[int]) -> bool:
    """Whether it back-propagates outside any loop: by itself, or through its object's or its module's functions."""
    if id(function.definition) in seen or not function.scope.module.shown or function.definition.name == "backward":
        return False
    seen.add(id(function.definition))
    nodes = list(walk(function.definition.body))
    looped = {id(inner) for node in nodes if isinstance(node, ir.For | ir.While) for inner in walk(node.body)}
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
