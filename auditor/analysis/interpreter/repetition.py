"""Runs a method that no job calls. Its object outlives the call, and a training step is called again and again."""

from collections.abc import Callable

from auditor.analysis.conditions import work_done
from auditor.analysis.events import Context
from auditor.analysis.interpreter import attributes, loops
from auditor.analysis.interpreter.machine import Loop, Machine
from auditor.analysis.values import Container, Function, Instance
from auditor.sources.python import ir
from auditor.sources.python.walking import walk


def call_method(m: Machine, function: Function, instance: Instance, call: Callable[[], None]) -> None:
    if _is_one_step(m, function.definition, instance):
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


def _is_one_step(m: Machine, definition: ir.FunctionDef, instance: Instance, depth: int = 2) -> bool:
    """Whether it back-propagates outside any loop, by itself or through another of the object's methods."""
    nodes = list(walk(definition.body))
    looped = {id(inner) for node in nodes if isinstance(node, ir.For | ir.While) for inner in walk(node.body)}
    for node in nodes:
        match node:
            case ir.Call(callee=ir.Attribute(name="backward")) if id(node) not in looped:
                return definition.name != "backward"
            case ir.Call(callee=ir.Attribute(value=ir.Name(name="self"), name=name)) if (
                depth and id(node) not in looped
            ):
                method = attributes.in_class(m, instance.cls.lineage, name)
                if isinstance(method, Function) and _is_one_step(m, method.definition, instance, depth - 1):
                    return True
    return False
