"""The methods of containers and strings."""

import re

from auditor.analysis.domain import texts
from auditor.analysis.domain.choices import boolean, may_be_missing, or_else
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    Arguments,
    Const,
    Container,
    Text,
    Unknown,
    Value,
    sequence,
    string_of,
)
from auditor.analysis.interpreter.python import containers
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import passes
from auditor.sources.python.walking import SHRINKING_METHODS

_SAME_TEXT = frozenset("lower upper strip lstrip rstrip resolve absolute expanduser as_posix".split())  # noqa: SIM905
_FOLDED = frozenset(
    {"split", "rsplit", "partition", "rpartition", "join", "replace", "title", "capitalize", "removesuffix"}
)


def call_method(m: Machine, receiver: Value, name: str, arguments: Arguments) -> Value:
    if not isinstance(receiver, Container):
        return call_text_method(m, receiver, name, arguments) or Unknown()
    if name == "clear":
        containers.clear(m, receiver)
        return NONE
    if name == "copy":
        return containers.combine(m, receiver, containers.new(m, receiver.kind))
    handler = _call_dict_method if receiver.kind == "dict" else _call_list_method
    return handler(m, receiver, name, arguments)


def call_text_method(m: Machine, receiver: Value, name: str, arguments: Arguments) -> Value | None:
    """None if it is no method of strings or paths that the scan follows."""
    known, first = string_of(receiver), string_of(arguments.get(0))
    if name in ("startswith", "endswith") and first is not None:
        return boolean(passes(m, receiver, (name, first)))
    if name in _SAME_TEXT:
        return (
            Const(getattr(known, name)()) if known and hasattr(known, name) and not arguments.positional else receiver
        )
    if name == "format" and known is not None:
        return texts.fill(re.split(r"\{[^{}]*\}", known), list(arguments.values()))
    if name == "joinpath" and isinstance(receiver, (Const, Text)):
        return texts.join([receiver, Const("/"), *arguments.positional])
    if name in _FOLDED and known is not None and not arguments.keywords and arguments.rest is None:
        return _folded(m, known, name, arguments.positional)
    return None


def _folded(m: Machine, text: str, name: str, arguments: list[Value]) -> Value | None:
    """Names of code are taken apart and put together with these."""
    if name == "join" and arguments and isinstance(items := arguments[0], Container) and items.kind != "dict":
        is_known = items.exact and all(m.path.implies(when) for when, _ in items.items)
        pieces = [piece for part in items.contents() for piece in (Const(text), part)][1:]
        return texts.join(pieces) if is_known and len(pieces) <= texts.MOST_TEXT_PARTS else None
    known = [argument.value for argument in arguments if isinstance(argument, Const)]
    if name == "join" or len(known) < len(arguments):
        return None
    try:
        result = getattr(text, name)(*known)
    except (TypeError, ValueError, OverflowError):
        return None
    return Const(result[: texts.LONGEST_TEXT]) if isinstance(result, str) else sequence("list", map(Const, result))


def _call_list_method(m: Machine, items: Container, name: str, arguments: Arguments) -> Value:
    if name in ("append", "appendleft", "add", "insert") and arguments.positional:
        items.exact &= name in ("append", "add")
        containers.append(m, items, arguments.positional[-1])
    elif name in ("extend", "update"):
        containers.extend(m, items, arguments.get(0))
    elif name in SHRINKING_METHODS:
        m.note_emptied(items)
        items.exact = False
        return containers.element(m, items)
    else:
        return Unknown()
    return NONE


def _call_dict_method(m: Machine, mapping: Container, name: str, arguments: Arguments) -> Value:
    key = arguments.get(0)
    if name in ("keys", "values", "items"):
        return containers.pairs(m, mapping, name)
    if name in ("get", "pop"):
        default = or_else(arguments.get(1), NONE if name == "get" else Unknown())
        value = m.each(key, lambda one: containers.lookup(m, mapping, one, default))
        if name == "pop":
            containers.delete_item(m, mapping, key)
        return value
    if name == "setdefault":
        value = containers.lookup(m, mapping, key, MISSING)
        if may_be_missing(value):
            default = or_else(arguments.get(1), NONE)
            m.backdate(default, mapping)
            value = or_else(value, default)
            containers.set_item(m, mapping, key, value)
        return value
    if name == "update":
        fill_dict(m, mapping, arguments)
        return NONE
    if name in SHRINKING_METHODS:
        m.note_emptied(mapping)
    return Unknown()


def fill_dict(m: Machine, mapping: Container, arguments: Arguments) -> None:
    """What `dict(...)` and `update(...)` do with their arguments."""
    if arguments.positional:
        containers.update(m, mapping, arguments.positional[0])
    for keyword, value in arguments.keywords.items():
        m.write(mapping.entries, keyword, or_else(value, m.read(mapping.entries, keyword)))
    mapping.exact &= not arguments.more_keywords
