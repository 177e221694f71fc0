"""Names that an input completes: `f"models.{args.model}"`, `getattr(losses, cfg.loss)`."""

import re
from collections.abc import Collection, Iterable

from auditor.analysis.domain.choices import MOST_OPTIONS, choose
from auditor.analysis.domain.conditions import NEVER, Condition, new_condition
from auditor.analysis.domain.launch_values import value_in
from auditor.analysis.domain.values import Const, Text, Unknown, Value, options, string_of
from auditor.analysis.interpreter.python import operators
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import compare

# One option is kept for every other name.
MOST_NAMES = MOST_OPTIONS - 1


def given_values(m: Machine, value: Value) -> list[Const]:
    """What the project itself sets an input to: its default, then what each launch command passes."""
    found = (value_in(value, launch) for launch in (None, *m.launches))
    return list(dict.fromkeys(one for one in found if isinstance(one, Const) and one.value is not None))[:MOST_NAMES]


def spelled(m: Machine, value: Value) -> Value:
    """A constant wherever its inputs are what the project sets them to."""
    return choose((when, _spelled(m, option)) for when, option in options(value))


def _spelled(m: Machine, value: Value) -> Value:
    if not isinstance(value, Text):
        return _one_of(m, value, [(text, text) for text in given_values(m, value)], value)
    whole: Value = Const("")
    for part in value.parts:
        whole = choose(
            (first & second, operators.text([start, end]))
            for first, start in options(whole)
            for second, end in options(spelled(m, part))
        )
    return whole


def among(m: Machine, name: Value, names: Collection[str | int]) -> Value:
    """Each of these names that it can be. Of many, only those that the project itself asks for."""
    return choose((when, _among(m, option, names)) for when, option in options(name))


def _among(m: Machine, name: Value, names: Collection[str | int]) -> Value:
    open_parts = [part for part in parts_of(name) if not isinstance(part, Const)]
    fitting: dict[str | int, str | int] = {}
    if isinstance(name, Unknown):
        fitting = {one: one for one in names}
    elif len(open_parts) == 1:
        fitting.update(matching(name, map(str, names)).items())
    if not fitting or len(fitting) > MOST_NAMES:
        return _spelled(m, name)
    return _one_of(m, open_parts[0], [(Const(part), Const(whole)) for whole, part in fitting.items()], Unknown())


def matching(name: Value, names: Iterable[str]) -> dict[str, str]:
    """The names that it can be, each with what the open parts then come to."""
    parts = parts_of(name)
    closed = [isinstance(part, Const) for part in parts]
    first = closed.index(False) if False in closed else len(parts)
    last = len(parts) - closed[::-1].index(False) if False in closed else len(parts)
    start, end = ("".join(string_of(part) or "" for part in side) for side in (parts[:first], parts[last:]))
    pattern = re.compile(f"{re.escape(start)}(.+){re.escape(end)}")
    return {one: found[1] for one in names if (found := pattern.fullmatch(one))}


def parts_of(name: Value) -> tuple[Value, ...]:
    return name.parts if isinstance(name, Text) else (name,)


def is_chosen(name: Value) -> bool:
    """Whether an input decides it, and nothing else that is unknown."""
    found = (option for part in parts_of(name) for _, option in options(part))
    return all(isinstance(one, Const) or (isinstance(one, Unknown) and one.input is not None) for one in found)


def _one_of(m: Machine, subject: Value, rows: list[tuple[Const, Value]], otherwise: Value) -> Value:
    picks: list[tuple[Condition, Value]] = []
    covered = NEVER
    for wanted, result in rows:
        holds = compare(m, subject, "==", wanted) if is_chosen(subject) else new_condition()
        picks.append((holds & ~covered, result))
        covered |= holds
    return choose([*picks, (~covered, otherwise)])
