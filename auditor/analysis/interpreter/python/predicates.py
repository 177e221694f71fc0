"""Turns tests of values into conditions. Tests of one value agree with each other."""

import operator
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from auditor.analysis.domain.choices import LARGEST_CONDITION, when_equal
from auditor.analysis.domain.conditions import (
    ALWAYS,
    NEVER,
    Condition,
    certain,
    new_condition,
)
from auditor.analysis.domain.launch_values import TestedInputs
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    Choice,
    Const,
    Container,
    External,
    Input,
    Instance,
    Text,
    Unknown,
    Value,
    options,
    string_of,
)
from auditor.analysis.interpreter.python import containers
from auditor.analysis.interpreter.python.hooks import Test
from auditor.analysis.interpreter.python.machine import Machine

TRUTHY: Test = ("bool", None)
MOST_RELATED_TESTS = 10

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "bool": lambda value, _: value,
    "==": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
    "contains": operator.contains,
    "startswith": str.startswith,
    "endswith": str.endswith,
}
_NEGATIONS = {"!=": "==", "is not": "is", "not in": "in", ">=": "<", "<=": ">"}
_MIRRORS = {"==": "==", "<": ">", ">": "<"}
_VERBS = {
    "==": ("is not", "is"),
    "<": ("is at least", "is below"),
    ">": ("is at most", "is above"),
    "contains": ("does not contain", "contains"),
    "startswith": ("does not start with", "starts with"),
    "endswith": ("does not end with", "ends with"),
}


def truth(m: Machine, value: Value) -> Condition:
    return passes(m, value, TRUTHY)


def passes(m: Machine, value: Value, test: Test) -> Condition:
    if not isinstance(value, Choice):
        return _passes(m, value, test).within(2 * LARGEST_CONDITION)
    if (known := m.hooks.test(m, value, test)) is not None:
        return known
    return _any(when & _passes(m, option, test) for when, option in value.options)


def compare(m: Machine, left: Value, operator: str, right: Value) -> Condition:
    if operator in _NEGATIONS:
        return ~compare(m, left, _NEGATIONS[operator], right)
    if len(options(left)) > 1 and len(options(right)) > 1 and len(options(left)) * len(options(right)) > 6:
        return truth(m, m.hooks.derive(m, left, operator, right))
    holds = _any(
        when & _compare(m, one, "==" if operator == "is" else operator, other)
        for first, one in options(left)
        for second, other in options(right)
        if (when := first & second)
    )
    if operator == "in":
        holds = holds.given(~when_equal(right, NONE))  # asking None raises
    return m.hooks.compared(m, left, operator, right, holds)


def _any(conditions: Iterable[Condition]) -> Condition:
    """Cut down at each step, since a disjunction of many can be exponentially larger than its parts."""
    result = NEVER
    for condition in conditions:
        result = (result | condition).within(2 * LARGEST_CONDITION)
    return result


def _compare(m: Machine, left: Value, operator: str, right: Value) -> Condition:
    if operator == "in":
        return _contains(m, right, left)
    if isinstance(right, Const):
        return _passes(m, left, (operator, right.value))
    if isinstance(left, Const):
        return _passes(m, right, (_MIRRORS[operator], left.value))
    if operator == "==" and left == right:
        return ALWAYS
    return truth(m, m.hooks.derive(m, left, operator, right))


def _contains(m: Machine, container: Value, item: Value) -> Condition:
    if container == containers.ENVIRON and string_of(item):
        return truth(m, containers.call_environ(m, "__contains__", item))
    if not isinstance(container, Container):
        if isinstance(item, Const):
            return _passes(m, container, ("contains", item.value))
        return truth(m, m.symbol((item, "in", container)))
    if container.kind != "dict":
        found = _any(when & compare(m, item, "==", member) for when, member in container.items[:32])
        return found if container.exact and len(container.items) <= 32 else new_condition()
    if not isinstance(item, Const):
        return new_condition() if container.entries.values or not container.exact else NEVER
    found = ~when_equal(container.entries.values.get(item.value, MISSING), MISSING)
    return found if container.exact else found | truth(m, m.symbol((item, "in", container)))


def _passes(m: Machine, value: Value, test: Test) -> Condition:
    if isinstance(value, Const):
        return certain(outcome(test, value.value))
    if (known := m.hooks.test(m, value, test)) is not None:
        return known
    match value:
        case Unknown():
            return NEVER if test == ("==", None) and _is_a_numeric_flag(value) else related(m, value, test)
        case Container() if test == TRUTHY:
            return _has_items(value)
        case Text() if test[0] in ("contains", "startswith") and outcome(test, string_of(value.parts[0])):
            return ALWAYS
        case Text() if test[0] == "==" and not str(test[1]).startswith(string_of(value.parts[0]) or ""):
            return NEVER
        case Text() | External() if test == ("==", None):
            return NEVER
        case External() if test == TRUTHY and "." not in value.name:
            return ALWAYS
        case Text() | External():
            return related(m, m.symbol(value), test)
        case Instance() if test[0] != "==" and test != TRUTHY:
            return related(m, m.symbol(value), test)
    return certain(test == TRUTHY and value is not MISSING)


def _has_items(container: Container) -> Condition:
    if not container.exact:
        return new_condition()
    present = (~when_equal(entry, MISSING) for entry in container.entries.values.values())
    return _any(when for when, _ in container.items) | _any(present)


def _is_a_numeric_flag(value: Unknown) -> bool:
    """No command line can make it None."""
    default = value.input.default if value.input and value.input.label.startswith("--") else None
    return isinstance(default, Const) and type(default.value) in (int, float)


def related(m: Machine, value: Unknown, test: Test) -> Condition:
    """A new atom decides only where the earlier tests leave this one open, which sample values show."""
    if test in value.tests:
        return value.tests[test]
    if value.input:
        m.state(TestedInputs).values[value] = None
    fresh = new_condition(*_describe(value.input, test)) if value.input else new_condition()
    m.hooks.opened_test(m, value, test, fresh)
    earlier = tuple(value.tests)[:MOST_RELATED_TESTS]
    result = fresh
    for signature, holds in _settled_by(earlier, test) if earlier else ():
        region = ALWAYS
        for old, passed in zip(earlier, signature, strict=True):
            region &= value.tests[old] if passed else ~value.tests[old]
        result = result | region if holds else result & ~region
    value.tests[test] = result
    return result


def _settled_by(earlier: tuple[Test, ...], test: Test) -> list[tuple[tuple[bool, ...], bool]]:
    """The outcomes of the earlier tests that leave this one a single outcome, each with that outcome."""
    # `1` and `1.0` are equal keys, but have other numbers near them.
    return _settled((*earlier, test), tuple(isinstance(constant, int) for _, constant in (*earlier, test)))


@lru_cache(maxsize=4096)
def _settled(tests: tuple[Test, ...], are_whole: tuple[bool, ...]) -> list[tuple[tuple[bool, ...], bool]]:
    """`are_whole` serves only as part of the cache's key."""
    outcomes: dict[tuple[bool, ...], set[bool]] = {}
    for sample in _samples(tests):
        *signature, last = [outcome(test, sample) for test in tests]
        outcomes.setdefault(tuple(signature), set()).add(last)
    return [(signature, True in possible) for signature, possible in outcomes.items() if len(possible) == 1]


def _samples(tests: tuple[Test, ...]) -> list[object]:
    texts = [constant for _, constant in tests if isinstance(constant, str)]
    numbers = [number for test in tests for number in numbers_near(test)]
    decorated = [form for text in texts for form in (text, f"{text}\0", f"\0{text}", f"\0{text}\0")]
    return [None, 0, "", "\0", 1e18, -1e18, *numbers, *decorated, *(one + other for one in texts for other in texts)]


def numbers_near(test: Test) -> tuple[float, ...]:
    constant = test[1]
    step = 1 if isinstance(constant, int) else 1e-9
    return (constant - step, constant, constant + step) if isinstance(constant, (int, float)) else ()


def outcome(test: Test, sample: object) -> bool:
    try:
        return bool(_OPERATORS[test[0]](sample, test[1]))
    except TypeError:
        return False


def _describe(input: Input, test: Test) -> tuple[tuple[str, str], bool | None]:
    default = outcome(test, input.default.value) if isinstance(input.default, Const) else None
    given = "given" if input.label.startswith("-") else "set"
    if test == ("==", None):
        endings = (f"is {given}", f"is not {given}")
    elif test == TRUTHY and isinstance(input.default, Const) and not default:
        endings = (f"is not {given}", f"is {given}")
    elif test == TRUTHY:
        endings = ("is off", "is on")
    else:
        no, yes = _VERBS[test[0]]
        endings = (f"{no} `{test[1]!r}`", f"{yes} `{test[1]!r}`")
    return (f"when `{input.label}` {endings[0]}", f"when `{input.label}` {endings[1]}"), default
