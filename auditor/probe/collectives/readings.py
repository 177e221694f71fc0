"""Tells from a frame's present values what an expression in it depends on. None of the job's code runs for this."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from ..tracing.frames import instance_dict, locals_of
from ..tracing.syntax import parse

_MOST_ITEMS = 8
# What each rank draws from these is its own.
_CHANCE_AND_CLOCK = ("random", "numpy.random", "time")


class Ranks(NamedTuple):
    # This process's global and local rank.
    own: set[int]
    world_size: int
    # The attributes, functions and variables of the environment through which libraries give them.
    names: frozenset[str]


class Reader:
    def __init__(self, frame: FrameType, scope: ast.AST, ranks: Ranks) -> None:
        self._frame = frame
        self._scope = scope
        self._ranks = ranks
        self._locals = locals_of(frame) if frame.f_code.co_flags & inspect.CO_OPTIMIZED else frame.f_locals
        self._torch = sys.modules["torch"]

    def kind_of(self, test: ast.expr) -> str | None:
        """As `Guard.reads` names them."""
        flags = [operand for operand in _operands(test) if self._is(operand, bool)]
        tests = [test, *(source for flag in flags for source in self._sources_of(flag))]
        asked = [node for each in tests for node in _deciding(each, self._ranks.world_size)]
        if any(self._names_the_rank(node) or self._holds_the_rank(node) for node in asked):
            return "rank"
        return "data" if any(self._is_data(each) or self._comes_from_data(each) for each in _operands(test)) else None

    def is_even(self, loop: ast.For | ast.While) -> bool:
        """Whether it has as many items on every rank, or is over a loader, whose batches are counted elsewhere."""
        if isinstance(loop, ast.While):
            # A handler is how such a loop learns that an iterator has ended.
            return not any(isinstance(node, ast.ExceptHandler) for node in ast.walk(loop))
        items = loop.iter
        if [ast.unparse(node.func) for node in ast.walk(items) if isinstance(node, ast.Call)] == ["range"]:
            return not any(map(self.kind_of, _operands(items)))
        data = self._torch.utils.data
        values = [instance_dict(value).get("iterable", value) for value in map(self._value_of, _operands(items))]
        loaders = [value for value in values if issubclass(type(value), data.DataLoader)]
        if loaders:
            return not any(isinstance(vars(loader).get("dataset"), data.IterableDataset) for loader in loaders)
        return any(issubclass(type(value), (self._torch.nn.ModuleList, self._torch.nn.ModuleDict)) for value in values)

    def _names_the_rank(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call):
            # The argument of `int`, or the key of a look-up in the environment.
            given = [
                each for each in node.args[:1] if isinstance(each, ast.Constant) or ast.unparse(node.func) == "int"
            ]
            return any(map(self._names_the_rank, (node.func, *given)))
        if isinstance(node, (ast.BinOp, ast.Subscript)):
            return self._names_the_rank(node.left if isinstance(node, ast.BinOp) else node.slice)
        if type(function := self._value_of(node)) is FunctionType:
            return not self._ranks.names.isdisjoint(_names_in(function, depth=2))
        return getattr(node, "value" if isinstance(node, ast.Constant) else "attr", None) in self._ranks.names

    def _holds_the_rank(self, node: ast.expr) -> bool:
        """A counter may happen to equal it."""
        is_equal = self._is(node, int) and self._value_of(node) in self._ranks.own
        return is_equal and None not in self._assigned(node) and not self._comes_from_data(node)

    def _comes_from_data(self, operand: ast.expr) -> bool:
        return any(self._is_data(each) for source in self._sources_of(operand) for each in _operands(source))

    def _is_data(self, operand: ast.expr) -> bool:
        value = self._value_of(operand)
        if type(value) is float:
            # Any other is likelier a setting.
            return None in self._assigned(operand)
        if issubclass(type(value), dict):
            return any(map(self._is_array, islice(dict.values(value), _MOST_ITEMS)))
        if type(value) in (list, tuple):
            return any(map(self._is_array, value[:_MOST_ITEMS]))
        while isinstance(operand, ast.Attribute) and not self._is_array(value):
            operand = operand.value
            value = self._value_of(operand)
            if any(value is sys.modules.get(name, ...) for name in _CHANCE_AND_CLOCK):
                return True
        return self._is_array(value)

    def _is_array(self, value: object) -> bool:
        is_weight = issubclass(type(value), self._torch.nn.Parameter)
        return type(value).__name__ == "ndarray" or (issubclass(type(value), self._torch.Tensor) and not is_weight)

    def _sources_of(self, operand: ast.expr) -> list[ast.expr]:
        """A flag or a count stands for whatever it was computed from."""
        return list(filter(None, self._assigned(operand))) if type(self._value_of(operand)) in (bool, int) else []

    def _assigned(self, operand: ast.expr) -> list[ast.expr | None]:
        is_local = isinstance(operand, ast.Name) and operand.id in self._locals
        home = self._scope if is_local else parse(self._frame.f_code.co_filename)
        return _assignments(home).get(ast.unparse(operand), [])

    def _is(self, node: ast.expr, kind: type) -> bool:
        return type(self._value_of(node)) is kind

    def _value_of(self, node: ast.expr) -> Any:
        """Of a variable or a plain attribute. None for anything else."""
        if isinstance(node, ast.Name):
            return self._locals.get(node.id, self._frame.f_globals.get(node.id))
        if isinstance(node, ast.Attribute):
            attributes = instance_dict(self._value_of(node.value))
            # A lazy package, such as Transformers, has a set by this name.
            modules = attributes.get("_modules")
            return attributes.get(node.attr, modules.get(node.attr) if isinstance(modules, dict) else None)
        return None


def _operands(node: ast.AST) -> Iterator[ast.expr]:
    """The variables, each with all the attributes that follow it."""
    inner = node
    while isinstance(inner, ast.Attribute):
        inner = inner.value
    if isinstance(inner, ast.Name) and isinstance(node, ast.expr):
        yield node
    else:
        for child in ast.iter_child_nodes(inner):
            yield from _operands(child)


def _deciding(test: ast.expr, ranks: int) -> Iterator[ast.expr]:
    """What the test asks about, where the answer would differ if that were a rank: not so in `!= -1`."""
    if isinstance(test, ast.BoolOp):
        for part in test.values:
            yield from _deciding(part, ranks)
    elif isinstance(test, ast.UnaryOp):
        yield from _deciding(test.operand, ranks)
    elif not isinstance(test, ast.Compare):
        yield test
    elif any(isinstance(node, (ast.Name, ast.Call)) for other in test.comparators for node in ast.walk(other)):
        yield from (test.left, *test.comparators)
    else:
        code = compile(ast.unparse(ast.Compare(ast.Name("rank"), test.ops, test.comparators)), "<test>", "eval")
        try:
            answers = {eval(code, {"rank": rank}) for rank in range(ranks)}
        except TypeError:
            return
        # A variable of the environment is compared with text.
        if len(answers) > 1 or ast.unparse(test.comparators[0]) == "'0'":
            yield test.left


def _names_in(function: FunctionType, depth: int) -> set[str]:
    """What a short helper mentions, itself or through others. A long one is about more than the rank."""
    names = {function.__name__}
    if depth and len(function.__code__.co_names) <= _MOST_ITEMS:
        names.update(function.__code__.co_names)
        for called in map(function.__globals__.get, function.__code__.co_names):
            names |= _names_in(called, depth - 1) if type(called) is FunctionType else set()
    return names


@lru_cache(maxsize=256)
def _assignments(scope: ast.AST) -> dict[str, list[ast.expr | None]]:
    """The values that each variable or attribute is given. A None among them says that it changes as the job runs."""
    found: dict[str, list[ast.expr | None]] = {}
    pending = [(scope, False)]
    while pending:
        node, repeats = pending.pop()
        repeats = repeats or isinstance(node, (ast.For, ast.While, ast.AugAssign))
        if isinstance(node, ast.Assign):
            for target, value in (pair for each in node.targets for pair in _paired(each, node.value)):
                found.setdefault(ast.unparse(target), []).append(value)
        elif repeats and isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Store):
            found.setdefault(ast.unparse(node), []).append(None)
        pending += [(child, repeats) for child in ast.iter_child_nodes(node)]
    return found


def _paired(target: ast.expr, value: ast.expr) -> Iterable[tuple[ast.expr, ast.expr]]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        return zip(target.elts, value.elts, strict=False)
    return [(target, value)]
