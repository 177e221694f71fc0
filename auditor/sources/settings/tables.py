"""Checks the keys and values of a table of settings."""

import difflib
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from auditor.model.errors import UsageError


class Expected(NamedTuple):
    phrase: str
    holds: Callable[[Any], object]


def text(phrase: str) -> Expected:
    return Expected(phrase, lambda value: isinstance(value, str) and value.strip() and "\0" not in value)


def one_of(choices: tuple[str, ...]) -> Expected:
    return Expected(f"one of {', '.join(choices)}", choices.__contains__)


COUNT = Expected("a positive whole number", lambda value: type(value) is int and value > 0)
SWITCH = Expected("true or false", lambda value: isinstance(value, bool))
STRINGS = Expected(
    "a list of strings",
    lambda value: isinstance(value, list) and all(isinstance(item, str) and "\0" not in item for item in value),
)
# The keys that the project and each of its jobs have.
STAND_INS = {"stand_ins": SWITCH, "sample": text("a string such as 'float32[3,32,32], int64<10'")}
# Whoever wrote the settings may not be whoever runs them.
_COMMAND_LINE_ONLY = {
    "writable": "lets a job change files",
    "allow_network": "lets a job send anything to a host",
    "python": "names a program that is started before any protection",
}


def checked(table: object, expected: Mapping[str, Expected], where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table")
    values: dict[str, Any] = {}
    for key, value in table.items():
        # Most tools spell their keys with hyphens, as our own flags do.
        name = key.replace("-", "_")
        if name in _COMMAND_LINE_ONLY:
            flag = f"--{name.replace('_', '-')}"
            raise UsageError(f"`{key}` in {where} {_COMMAND_LINE_ONLY[name]}, so it is no setting: pass `{flag}`")
        if name not in expected:
            raise UsageError(f"unknown setting `{key}` in {where}; {hint(name, expected, 'settings')}")
        if name in values:
            raise UsageError(f"`{name}` is set twice in {where}")
        if not expected[name].holds(value):
            raise UsageError(f"`{key}` in {where} must be {expected[name].phrase}, not {value!r}")
        values[name] = tuple(value) if isinstance(value, list) else value
    if values.get("stand_ins") is False and "sample" in values:
        raise UsageError(f"`sample` in {where} is a stand-in, and `stand_ins` is false there")
    return values


def hint(misspelt: str, known: Collection[str], plural: str) -> str:
    if close := difflib.get_close_matches(misspelt, known, n=1):
        return f"did you mean `{close[0]}`?"
    return f"the {plural} are {', '.join(known)}"
