"""Assignment and deletion."""

from auditor.analysis.domain.values import (
    NONE,
    Const,
    Container,
    Scope,
    Slots,
    Unknown,
    Value,
    options,
    sequence,
)
from auditor.analysis.interpreter.python import attributes, containers, expressions, operators
from auditor.analysis.interpreter.python.machine import Machine
from auditor.sources.python import ir


def run_assign(m: Machine, node: ir.Assign) -> None:
    value = m.operand = expressions.evaluate(m, node.value)
    for target in node.targets:
        assign(m, target, value)


def run_annotated(m: Machine, node: ir.AnnotatedAssign) -> None:
    if node.value:
        assign(m, node.target, expressions.evaluate(m, node.value))


def run_augmented(m: Machine, node: ir.AugmentedAssign) -> None:
    current = expressions.evaluate(m, node.target)
    value = m.operand = expressions.evaluate(m, node.value)
    if node.operator == "+" and isinstance(current, Container) and current.kind == "list":
        containers.extend(m, current, value)
    else:
        result = operators.binary(m, current, node.operator, value)
        # A counter that only a later pass raises, as an early stopper's, goes on rising after that pass.
        if isinstance(node.target, ir.Attribute) and isinstance(result, Const) and any(o.repeating for o in m.loops):
            result = Unknown(node.target.name) if type(result.value) is int else result
        assign(m, node.target, result)
        m.hooks.changed_in_place(m, current, result)


def run_delete(m: Machine, node: ir.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ir.Subscript):
            key = expressions.evaluate(m, target.index)
            containers.delete_item(m, expressions.evaluate(m, target.value), key)
        elif isinstance(target, (ir.Name, ir.Attribute)):
            assign(m, target, NONE)


def assign(m: Machine, target: ir.Expr, value: Value) -> None:
    if type(target) is ir.Name:
        bind(m, target.name, value)
        return
    match target:
        case ir.Attribute():
            attributes.put(m, expressions.evaluate(m, target.value), target.name, value)
        case ir.Subscript():
            whole = expressions.evaluate(m, target.value)
            key = expressions.evaluate(m, target.index)
            if changed := m.hooks.operator(m, whole, "[]=", value):
                assign(m, target.value, changed)
                m.hooks.changed_in_place(m, whole, changed)
            else:
                containers.set_item(m, whole, key, value)
        case ir.Collection():
            _unpack(m, target.items, value)


def bind(m: Machine, name: str, value: Value) -> None:
    slots = _slots_for(m.frame.scope, name)
    christen(value, slots, name)
    m.write(slots, name, value, variable=True)


def christen(value: Value, slots: Slots, name: str) -> None:
    """Values take the name of the first place that they are put in. An attribute's name beats a variable's."""
    for _, option in options(value):
        if isinstance(option, Unknown) and not option.name:
            option.name = name
        elif (
            isinstance(option, Container)
            and not (option.parent and option.holder)
            and (not option.holder or (slots.prefix and "." not in option.holder))
        ):
            option.entries.whole = slots.prefix + name


def _slots_for(scope: Scope, name: str) -> Slots:
    if scope.definition and name in scope.definition.globals:
        return scope.module.slots
    if scope.definition and name in scope.definition.nonlocals:
        outer = scope.parent
        while outer and (outer.is_class or name not in outer.slots.values):
            outer = outer.parent
        return (outer or scope).slots
    return scope.slots


def _unpack(m: Machine, targets: list[ir.Expr], value: Value) -> None:
    star = next((index for index, target in enumerate(targets) if isinstance(target, ir.Starred)), len(targets))
    parts = [
        containers.unpacked(m, value, index if index <= star else index - len(targets)) for index in range(len(targets))
    ]
    for target, part in zip(targets, parts, strict=True):
        if isinstance(target, ir.Starred):
            assign(m, target.value, sequence("list", [part], exact=False))
        else:
            assign(m, target, part)
