"""Runs Python's syntax on stand-in values. Where a test cannot be decided, it takes both ways."""

from __future__ import annotations

import ast
import sys
from typing import Any

from ....tracing.syntax import called_name
from ..shapes import Shape
from . import data
from .objects import as_function, attribute_of, class_of, holds_data, joined, member_of
from .operators import combine, compare
from .values import (
    UNKNOWN,
    Call,
    Class,
    ColumnNames,
    Function,
    Instance,
    Reading,
    Scope,
    Splits,
    Table,
    is_a,
    is_live,
    is_plain,
    shapes_in,
)

_DEEPEST_CALL = 12


def evaluate(scope: Scope, node: Any, *, insists: bool = False) -> Any:
    """`insists` in a test that the job does not survive failing."""
    reading = scope.reading
    reading.steps_left -= 1
    match node:
        case ast.Constant():
            return node.value
        case ast.Name():
            return scope.look_up(node.id)
        case ast.Attribute():
            return _attribute(reading, evaluate(scope, node.value), node.attr)
        case ast.Subscript():
            owner, key = evaluate(scope, node.value), evaluate(scope, node.slice)
            return _item(reading, owner, key)
        case ast.Slice():
            return slice(*(part and evaluate(scope, part) for part in (node.lower, node.upper, node.step)))
        case ast.Call():
            return _call(scope, node, insists)
        case ast.Tuple() | ast.List() | ast.Set():
            return (tuple if type(node) is ast.Tuple else list)(evaluate(scope, part) for part in node.elts)
        case ast.Dict():
            return _dictionary(scope, node)
        case ast.ListComp() | ast.GeneratorExp() | ast.SetComp():
            return [evaluate(inner, node.elt, insists=insists) for inner in _passes(scope, node.generators)]
        case ast.DictComp():
            pairs = [
                [evaluate(each, part) for part in (node.key, node.value)] for each in _passes(scope, node.generators)
            ]
            return {key if is_a(key, str) else UNKNOWN: value for key, value in pairs}
        case ast.Lambda():
            return _function(scope, node)
        case ast.IfExp():
            ways = _ways(evaluate(scope, node.test), node.body, node.orelse)
            return joined(reading, [evaluate(scope, way) for way in ways])
        case ast.BoolOp():
            return _boolean(scope, node, insists)
        case ast.UnaryOp():
            value = evaluate(scope, node.operand, insists=insists)
            if type(node.op) is ast.Not and data.truth(value) is not None:
                return not data.truth(value)
            return -value if type(node.op) is ast.USub and type(value) is int else UNKNOWN
        case ast.Compare():
            left, right = evaluate(scope, node.left), evaluate(scope, node.comparators[0])
            return compare(reading, type(node.ops[0]), left, right, insists) if len(node.ops) == 1 else UNKNOWN
        case ast.BinOp():
            return combine(reading, type(node.op), evaluate(scope, node.left), evaluate(scope, node.right))
        case ast.JoinedStr():
            parts = [evaluate(scope, part if type(part) is ast.Constant else part.value) for part in node.values]  # type: ignore[attr-defined]
            return "".join(map(str, parts)) if is_plain(parts) else data.text_with(parts)
        case ast.NamedExpr():
            assign(scope, node.target, value := evaluate(scope, node.value))
            return value
        case ast.Yield() | ast.YieldFrom() if node.value:
            value = evaluate(scope, node.value)
            scope.returned.append([value] if type(node) is ast.Yield else value)
        case ast.Starred():
            return evaluate(scope, node.value)
    return UNKNOWN


def _attribute(reading: Reading, owner: Any, name: str) -> Any:
    owner = result_of(reading, owner)
    if is_a(owner, Shape, Table, Splits) or (type(owner) is list and shapes_in(owner)):
        return data.attribute_of_data(owner, name)
    has_attributes = is_live(owner) or is_a(owner, Instance, Class)
    return result_of(reading, attribute_of(reading, owner, name)) if has_attributes else UNKNOWN


def _item(reading: Reading, owner: Any, key: Any) -> Any:
    if holds_data(reading, owner):
        key = result_of(reading, key)
    if id(owner) in reading.attributes:
        return call_method(reading, owner, "__getitem__", key)
    return data.item_of(reading, result_of(reading, owner) if is_a(key, str) else owner, key)


def elements_of(reading: Reading, value: Any) -> list[Any]:
    if id(value) not in reading.attributes:
        return data.elements(value)
    item = call_method(reading, value, "__getitem__", UNKNOWN)
    return data.elements(call_method(reading, value, "__iter__")) if item is UNKNOWN else [item]


def _dictionary(scope: Scope, node: ast.Dict) -> Any:
    built: dict[Any, Any] = {}
    for key_node, value_node in zip(node.keys, node.values, strict=True):
        value = evaluate(scope, value_node)
        if key_node:
            key = evaluate(scope, key_node)
            built[key if is_a(key, str, int) else UNKNOWN] = value
        elif type(value) is dict:
            built.update(value)
    return built


def _passes(scope: Scope, generators: list[ast.comprehension]) -> list[Scope]:
    if not generators:
        return [scope]
    passes = []
    for element in elements_of(scope.reading, evaluate(scope, generators[0].iter)):
        assign(inner := scope.inner({}), generators[0].target, element)
        if all(data.truth(evaluate(inner, test)) is not False for test in generators[0].ifs):
            passes += _passes(inner, generators[1:])
    return passes


def _ways(test: Any, if_true: Any, if_false: Any) -> list[Any]:
    return {True: [if_true], False: [if_false], None: [if_true, if_false]}[data.truth(test)]


def _boolean(scope: Scope, node: ast.BoolOp, insists: bool) -> Any:
    decisive, values = type(node.op) is ast.Or, []
    for part in node.values:
        value = evaluate(scope, part, insists=insists)
        if data.truth(value) is decisive:
            return value
        values.append(value)
    return values[-1] if all(data.truth(value) is not None for value in values) else UNKNOWN


def _function(scope: Scope, node: Any) -> Function:
    given = node.args
    pairs = [
        *zip(given.args[::-1], given.defaults[::-1], strict=False),
        *zip(given.kwonlyargs, given.kw_defaults, strict=True),
    ]
    return Function(node, scope, {name.arg: evaluate(scope, default) for name, default in pairs})


def _call(scope: Scope, node: ast.Call, insists: bool) -> Any:
    reading, name = scope.reading, called_name(node)
    owner = evaluate(scope, node.func.value) if type(node.func) is ast.Attribute else UNKNOWN
    callee = (
        _attribute(reading, owner, name) if type(node.func) is ast.Attribute and not is_a(owner, Table) else UNKNOWN
    )
    if type(node.func) is not ast.Attribute:
        callee = evaluate(scope, node.func)
    call = Call(callee, [evaluate(scope, part, insists=insists) for part in node.args], {}, name=name, owner=owner)
    for keyword in node.keywords:
        value = evaluate(scope, keyword.value)
        call.kwargs.update({keyword.arg: value} if keyword.arg else data.keywords_in(value))
    if scope.waiting and scope.waiting[0] is node:
        return scope.waiting[1](call)
    if name == "super" and (instance := scope.look_up("self")) is not UNKNOWN:
        return _parent_of(scope, instance)
    if name in ("append", "extend", "update") and type(owner) in (list, dict) and call.args:
        grown = [call.args[0]] if name == "append" else call.args[0]
        grown = {**owner, **grown} if type(owner) is type(grown) is dict else joined(reading, [grown, owner])
        assign(scope, node.func.value, grown)  # type: ignore[attr-defined]
        return None
    return reading.perform(reading, call)


def _parent_of(scope: Scope, instance: Any) -> Any:
    """What `super()` gives."""
    kind = scope.look_up("__class__")
    bases = kind.bases if type(kind) is Class else list(kind.__bases__) if is_a(kind, type) else []
    return Instance(Class({}, bases), instance)


def result_of(reading: Reading, value: Any) -> Any:
    """Runs a call that was put off."""
    if type(value) is not Call or value.is_partial:
        return value
    if value not in reading.results:
        reading.results[value] = UNKNOWN
        result = invoke(reading, value.callee, *value.args, **value.kwargs)
        reading.results[value] = UNKNOWN if result is NotImplemented else result_of(reading, result)
    return reading.results[value]


def call_method(reading: Reading, owner: Any, name: str, *args: Any) -> Any:
    result = invoke(reading, attribute_of(reading, owner, name), *args)
    return UNKNOWN if result is NotImplemented else result


def invoke(reading: Reading, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`NotImplemented` if its source is not followed."""
    callee = as_function(reading, result_of(reading, callee))
    if type(callee) is Call:
        return invoke(reading, callee.callee, *callee.args, *args, **(callee.kwargs | kwargs))
    if type(callee) is Function:
        return _run(reading, callee, args, kwargs)
    if is_a(callee, type, Class):
        return _construct(reading, callee, args, kwargs)
    for name in ("forward", "__call__"):
        if type(method := as_function(reading, member_of(class_of(callee), name))) is Function:
            return _run(reading, method, (callee, *args), kwargs)
    return NotImplemented


def _construct(reading: Reading, kind: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    instance = Instance(kind)
    if type(fields := member_of(kind, "__dataclass_fields__")) is dict:
        reading.attributes_of(instance).update(zip(fields, args, strict=False), **kwargs)
        call_method(reading, instance, "__post_init__")
    elif invoke(reading, member_of(kind, "__init__"), instance, *args, **kwargs) is NotImplemented and (args or kwargs):
        return NotImplemented
    if holds_data(reading, instance):
        use_as_data_set(reading, instance)
    return instance


def use_as_data_set(reading: Reading, owner: Any) -> None:
    """Calls what torch and Lightning would."""
    call_method(reading, owner, "setup", "fit")
    call_method(reading, owner, "train_dataloader")
    elements_of(reading, owner)


def _run(reading: Reading, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    node, given = function.node, function.node.args
    if node in reading.running or len(reading.running) > _DEEPEST_CALL:
        return UNKNOWN
    positional = [each.arg for each in (*given.posonlyargs, *given.args)]
    names = [*positional, *(each.arg for each in given.kwonlyargs)]
    # What `**record` hands over is a field for each parameter that is left.
    spread = kwargs.get("**")
    variables = {**function.defaults, **dict(zip(positional, args, strict=False)), **kwargs}
    for name in names:
        if name not in variables:
            variables[name] = spread.at(name) if type(spread) is Shape else UNKNOWN
    if given.vararg:
        variables[given.vararg.arg] = args[len(positional) :]
    if given.kwarg:
        rest = {name: value for name, value in kwargs.items() if name not in names}
        variables[given.kwarg.arg] = spread if type(spread) is Shape else rest
    scope = Scope(reading, variables, function.scope)
    reading.running.append(node)
    run_block(scope, [ast.Return(node.body)] if type(node) is ast.Lambda else node.body)
    reading.running.pop()
    return joined(reading, scope.returned)


def run_block(scope: Scope, statements: list[Any]) -> bool:
    """Whether it is sure to leave the block early."""
    return any(scope.reading.steps_left < 0 or _run_statement(scope, statement) for statement in statements)


def _run_statement(scope: Scope, node: Any) -> bool:
    match node:
        case ast.Expr():
            evaluate(scope, node.value)
        case ast.Assign() | ast.AnnAssign() if node.value:
            value = evaluate(scope, node.value)
            for target in getattr(node, "targets", None) or [node.target]:  # type: ignore[union-attr]
                assign(scope, target, value)
        case ast.AugAssign():
            assign(scope, node.target, evaluate(scope, ast.BinOp(node.target, node.op, node.value)))
        case ast.Return():
            scope.returned.append(evaluate(scope, node.value))
        case ast.Assert():
            evaluate(scope, node.test, insists=True)
        case ast.If():
            insists = any(type(way[-1]) in (ast.Raise, ast.Continue) for way in (node.body, node.orelse) if way)
            return _run_ways(scope, _ways(evaluate(scope, node.test, insists=insists), node.body, node.orelse))
        case ast.For():
            for element in elements_of(scope.reading, evaluate(scope, node.iter)):
                assign(scope, node.target, element)
                run_block(scope, node.body)
        case ast.While():
            evaluate(scope, node.test)
            run_block(scope, node.body)
        case ast.With():
            for item in node.items:
                assign(scope, item.optional_vars, evaluate(scope, item.context_expr))
            return run_block(scope, node.body)
        case ast.Try():
            return run_block(scope, [*node.body, *node.orelse, *node.finalbody])
        case ast.FunctionDef():
            scope.variables[node.name] = _function(scope, node)
        case ast.ClassDef():
            kind = scope.variables[node.name] = Class({}, [evaluate(scope, base) for base in node.bases])
            run_block(scope.inner({"__class__": kind}).inner(kind.members), node.body)
        case ast.ImportFrom() if node.module in sys.modules:
            for alias in node.names:
                scope.variables[alias.asname or alias.name] = _attribute(
                    scope.reading, sys.modules[node.module], alias.name
                )
    return type(node) in (ast.Return, ast.Raise, ast.Continue, ast.Break)


def _run_ways(scope: Scope, ways: list[list[Any]]) -> bool:
    before, outcomes = dict(scope.variables), []
    for way in ways:
        scope.variables.update(before)
        if not run_block(scope, way):
            outcomes.append(dict(scope.variables))
    for name in outcomes[0] if len(outcomes) > 1 else ():
        values = [outcome[name] for outcome in outcomes]
        if values[0] is not values[1]:
            changed_first = sorted(values, key=lambda value: value is before.get(name))
            outcomes[0][name] = joined(scope.reading, changed_first)
    scope.variables.update(outcomes[0] if outcomes else {})
    return not outcomes


def assign(scope: Scope, target: Any, value: Any) -> None:
    for shape in shapes_in(value) if type(target) in (ast.Name, ast.Attribute) and len(shapes_in(value)) == 1 else ():
        if shape not in (scope.reading.demand.content, scope.reading.demand.content.item):
            shape.names.append(getattr(target, "id", None) or target.attr)
    match target:
        case ast.Name():
            scope.variables[target.id] = value
        case ast.Tuple() | ast.List():
            for part, each in zip(target.elts, data.unpacked(value, len(target.elts)), strict=True):
                assign(scope, part, each)
        case ast.Attribute():
            owner = evaluate(scope, target.value)
            if type(owner) is Table and target.attr == "columns" and is_plain(value):
                data.name_columns(owner.record, value)
            elif is_live(owner) or type(owner) is Instance:
                scope.reading.attributes_of(owner)[target.attr] = value
        case ast.Subscript():
            _store(scope, target, evaluate(scope, target.value), evaluate(scope, target.slice), value)


def _store(scope: Scope, target: ast.Subscript, owner: Any, key: Any, value: Any) -> None:
    if type(value) is Table and not value.is_frame:
        assign(scope, target.value, Splits(value))
    elif is_a(owner, Shape, Table) and is_a(key, str):
        data.add_columns(owner, {key: value})
    elif type(owner) is dict and not is_a(key, ColumnNames):
        assign(scope, target.value, {**owner, key if is_a(key, str, int) else UNKNOWN: value})
