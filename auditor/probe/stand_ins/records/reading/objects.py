"""Looks into the job's live objects, without running their code or changing them."""

from __future__ import annotations

import inspect
import os
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ....tracing.frames import instance_dict
from ....tracing.syntax import nodes_in, parse
from ..shapes import Shape
from .values import UNKNOWN, Call, Class, ColumnNames, Function, Instance, Reading, Splits, Table, is_a, parts_of

# Their objects give settings through `__getattr__`, and do nothing else there.
_CONFIG_PACKAGES = ("omegaconf", "ml_collections", "pathlib")


def package_of(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__package__") or namespace.get("__name__")).partition(".")[0]


def is_followed(reading: Reading, filename: str, namespace: dict[str, Any]) -> bool:
    return bool(reading.files.path_of(filename)) or package_of(namespace) == reading.package


def is_source(reading: Reading, value: Any) -> bool:
    return bool(reading.path) and is_a(value, str, PurePath) and os.path.abspath(value) == reading.path


def holds_data(reading: Reading, value: Any, depth: int = 2) -> bool:
    for part in parts_of(value):
        if is_a(part, Shape, Table, Splits, ColumnNames) or is_source(reading, part):
            return True
        if depth and id(part) in reading.attributes and holds_data(reading, reading.attributes_of(part), depth - 1):
            return True
        if reading.path and any(is_source(reading, each) for each in instance_dict(part).values()):
            return True
    return False


def joined(reading: Reading, values: list[Any]) -> Any:
    """One value for several that are possible: the data, if it is among them."""
    with_data = [value for value in values if holds_data(reading, value)]
    if with_data:
        return with_data[0]
    return next((value for value in values if value is not UNKNOWN and value is not None), [*values, UNKNOWN][0])


def as_function(reading: Reading, value: Any) -> Any:
    """A `Function` or a partial `Call` for a live callable whose source is followed. Anything else stays as it is."""
    if type(value) is partial:
        return Call(value.func, list(value.args), dict(value.keywords), is_partial=True)
    if type(value) is MethodType:
        return Call(value.__func__, [value.__self__], {}, is_partial=True)
    if type(value) is not FunctionType:
        return value
    if "__wrapped__" in vars(value):
        return as_function(reading, vars(value)["__wrapped__"])
    code = value.__code__
    if not is_followed(reading, code.co_filename, value.__globals__):
        return value
    for node in nodes_in(parse(code.co_filename), "FunctionDef", "Lambda"):
        if min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno:
            closure = {}
            for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
                with suppress(ValueError):
                    closure[name] = cell.cell_contents
            names = code.co_varnames[: code.co_argcount]
            defaults = dict(zip(names[::-1], (value.__defaults__ or ())[::-1], strict=False))
            scope = reading.module_scope(value.__globals__).inner(closure)
            return Function(node, scope, defaults | (value.__kwdefaults__ or {}))
    return value


def class_of(value: Any) -> Any:
    return value.kind if type(value) is Instance else type(value)


def member_of(kind: Any, name: str) -> Any:
    if type(kind) is Class:
        found = [kind.members.get(name, UNKNOWN), *(member_of(base, name) for base in kind.bases)]
    else:
        found = [vars(base).get(name, UNKNOWN) for base in (kind.__mro__ if is_a(kind, type) else ())]
    return next((member for member in found if member is not UNKNOWN), UNKNOWN)


def attribute_of(reading: Reading, owner: Any, name: str) -> Any:
    if id(owner) in reading.attributes and name in reading.attributes_of(owner):
        return reading.attributes_of(owner)[name]
    if is_a(owner, type, Class):
        return _bound(member_of(owner, name), None, owner)
    if type(owner) is Instance:
        return _bound(member_of(owner.kind, name), owner if owner.subject is None else owner.subject, owner.kind)
    if name in instance_dict(owner):
        return instance_dict(owner)[name]
    if is_a(owner, dict) and dict.__contains__(owner, name):
        return dict.__getitem__(owner, name)
    if is_config(owner):
        with suppress(Exception):
            return getattr(owner, name)
    if is_a(owner, ModuleType):
        return UNKNOWN
    member = member_of(type(owner), name)
    if inspect.ismemberdescriptor(member):
        with suppress(AttributeError):
            return member.__get__(owner)
    return _bound(member, owner, type(owner))


def is_config(value: Any) -> bool:
    return str(type(value).__module__).startswith(_CONFIG_PACKAGES)


def _bound(member: Any, instance: Any, kind: Any) -> Any:
    if type(member) is staticmethod:
        return member.__func__
    if type(member) is classmethod:
        return Call(member.__func__, [kind], {}, is_partial=True)
    if type(member) is property:
        return Call(member.fget, [instance], {})
    if is_a(member, FunctionType, Function) and instance is not None:
        return Call(member, [instance], {}, is_partial=True)
    return UNKNOWN if inspect.isdatadescriptor(member) else member
