"""Evaluates expressions."""

from collections.abc import Callable
from typing import Any

from auditor.analysis.domain import texts
from auditor.analysis.domain.choices import boolean, choose
from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    Arguments,
    Const,
    Container,
    Scope,
    Slice,
    Slots,
    Unknown,
    Value,
)
from auditor.analysis.interpreter.python import (
    assignments,
    attributes,
    calls,
    containers,
    loops,
    modules,
    operators,
    statements,
)
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import compare, truth
from auditor.model.finding import Location
from auditor.sources.python import ir


def evaluate(m: Machine, node: ir.Expr) -> Value:
    value = _HANDLERS[type(node)](m, node)
    return m.hooks.watchers[type(value)](m, value, node) if type(value) in m.hooks.watchers else value


def test(m: Machine, node: ir.Expr) -> Condition:
    """When the expression is true."""
    if type(node) is ir.Unary and node.operator == "not":
        return ~test(m, node.operand)
    if type(node) is ir.Boolean:
        left = test(m, node.left)
        entry, goes_on = m.path, left if node.operator == "and" else ~left
        m.path = entry & goes_on
        right = test(m, node.right) if m.path else NEVER
        m.path |= entry & ~goes_on
        return left & right if node.operator == "and" else left | right
    return m.simplify(truth(m, evaluate(m, node)))


def _locate(m: Machine, node: ir.Node) -> Location | None:
    shown = m.frame.scope.module.shown
    return Location(shown, *node.span) if shown else None


def _constant(m: Machine, node: ir.Constant) -> Value:
    return Const(node.value, _locate(m, node) if type(node.value) is str else None)


def _call(m: Machine, node: ir.Call) -> Value:
    callee = evaluate(m, node.callee)
    arguments = Arguments()
    for argument in node.arguments:
        value = evaluate(m, argument.value)
        if argument.star == "*":
            containers.spread(m, value, arguments)
        elif argument.star == "**":
            containers.spread_keywords(m, value, arguments)
        elif argument.keyword:
            arguments.keywords[argument.keyword] = value
        elif arguments.rest is None:
            arguments.positional.append(value)
    if not m.path:
        return Unknown()
    site, shown = m.site, m.frame.scope.module.shown
    if shown:
        m.site = Site(shown, node)
    result = m.hooks.call_as_written(m, node, callee, arguments)
    m.site = site
    return result


def _unary(m: Machine, node: ir.Unary) -> Value:
    if node.operator == "not":
        return boolean(~test(m, node.operand))
    operand = evaluate(m, node.operand)
    return operators.binary(m, MISSING if node.operator == "~" else Const(0), node.operator, operand)


def _boolean(m: Machine, node: ir.Boolean) -> Value:
    left = evaluate(m, node.left)
    goes_on = m.simplify(truth(m, left) if node.operator == "and" else ~truth(m, left))
    return choose([(~goes_on, left), (goes_on, m.only_if(goes_on, lambda: evaluate(m, node.right)))])


def _compare(m: Machine, node: ir.Compare) -> Value:
    left, holds = evaluate(m, node.left), ALWAYS
    for operator, operand in zip(node.operators, node.operands, strict=True):
        right = evaluate(m, operand)
        if result := m.hooks.operator(m, left, operator, right):
            return result
        holds &= compare(m, left, operator, right)
        left = right
    return boolean(holds)


def _conditional(m: Machine, node: ir.Conditional) -> Value:
    holds = test(m, node.test)
    body = m.only_if(holds, lambda: evaluate(m, node.body))
    orelse = m.only_if(~holds, lambda: evaluate(m, node.orelse))
    if not m.path & holds or not m.path & ~holds:
        return body if m.path & holds else orelse
    return choose([(holds, body), (~holds, orelse)])


def _collection(m: Machine, node: ir.Collection) -> Value:
    made = containers.new(m, node.kind, _locate(m, node))
    for item in node.items:
        if type(item) is ir.Starred:
            containers.extend(m, made, evaluate(m, item.value))
        else:
            containers.append(m, made, evaluate(m, item))
    return made


def _dictionary(m: Machine, node: ir.Dictionary) -> Value:
    made = containers.new(m, "dict", _locate(m, node))
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            containers.update(m, made, evaluate(m, value))
        else:
            containers.set_item(m, made, evaluate(m, key), evaluate(m, value))
    return made


def _comprehension(m: Machine, node: ir.Comprehension) -> Value:
    made: Container = containers.new(m, "dict" if node.key else "list", _locate(m, node))

    def produce(index: int) -> None:
        if index == len(node.clauses):
            if node.key:
                containers.set_item(m, made, evaluate(m, node.key), evaluate(m, node.element))
            else:
                containers.append(m, made, evaluate(m, node.element))
            return
        clause = node.clauses[index]

        def body(item: Value) -> None:
            m.statements += 1  # or nested clauses would multiply unseen
            m.check_budget()
            assignments.assign(m, clause.target, item)
            wanted = ALWAYS
            for condition in clause.conditions:
                wanted &= test(m, condition)
            statements.branch(m, wanted, lambda: produce(index + 1), lambda: None)

        iterable = evaluate(m, clause.iterable)
        if index == 0:
            m.frame.scope = Scope(Slots(m.path), outer.module, outer)
        loops.for_each(m, clause, iterable, body)

    outer = m.frame.scope
    try:
        produce(0)
    finally:
        m.frame.scope = outer
    return made


def _named(m: Machine, node: ir.NamedExpr) -> Value:
    value = evaluate(m, node.value)
    assignments.bind(m, node.name, value)
    return value


def _yield(m: Machine, node: ir.Yield) -> Value:
    value = evaluate(m, node.value) if node.value else NONE
    on_yield = m.frame.on_yield
    if on_yield and node.delegates:
        loops.for_each(m, node, value, on_yield)
    elif on_yield:
        on_yield(value)
    return Unknown()


def _slice(m: Machine, node: ir.Slice) -> Value:
    return Slice(*(evaluate(m, part) if part else NONE for part in (node.lower, node.upper, node.step)))


_HANDLERS: dict[type, Callable[[Machine, Any], Value]] = {
    ir.Constant: _constant,
    ir.Opaque: lambda m, node: Unknown(),
    ir.Name: lambda m, node: modules.lookup(m, node.name),
    ir.Attribute: lambda m, node: attributes.get(m, evaluate(m, node.value), node.name),
    ir.Subscript: lambda m, node: m.hooks.item_as_written(m, evaluate(m, node.value), evaluate(m, node.index)),
    ir.Slice: _slice,
    ir.Call: _call,
    ir.Binary: lambda m, node: operators.binary(m, evaluate(m, node.left), node.operator, evaluate(m, node.right)),
    ir.Unary: _unary,
    ir.Boolean: _boolean,
    ir.Compare: _compare,
    ir.Conditional: _conditional,
    ir.Starred: lambda m, node: evaluate(m, node.value),
    ir.Collection: _collection,
    ir.Dictionary: _dictionary,
    ir.FormattedString: lambda m, node: texts.join([evaluate(m, part) for part in node.parts]),
    ir.Comprehension: _comprehension,
    ir.NamedExpr: _named,
    ir.Yield: _yield,
    ir.Lambda: lambda m, node: calls.define(m, node.function),
}
