"""Names that an input completes: `f"models.{args.model}"`, `getattr(losses, cfg.loss)`."""

import re
from collections.abc import Collection, Iterable, Mapping

from auditor.analysis.domain import texts
from auditor.analysis.domain.choices import MOST_CALLABLES, MOST_OPTIONS, choose, code_in, is_code
from auditor.analysis.domain.conditions import NEVER, Condition, any_of, new_condition
from auditor.analysis.domain.launch_values import value_in
from auditor.analysis.domain.values import Const, Text, Unknown, Value, options, string_of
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
            (first & second, texts.join([start, end]))
            for first, start in options(whole)
            for second, end in options(spelled(m, part))
        )
    return whole


def among(m: Machine, name: Value, names: Collection[str | int]) -> Value:
    """Each of these names that it can be. Of many, only those that the project itself asks for."""
    return choose((when, _among(m, option, names)) for when, option in options(name))


def rows_picked(m: Machine, key: Value, table: Mapping[str | int, Value]) -> dict[str | int, Condition]:
    """When the key is that of each row that is followed. Those of a long table are the ones that the project asks for.

    If it asks for none, a table of its own classes or functions is followed whole.
    """
    names = ((when, name.value) for when, name in options(among(m, key, table)) if isinstance(name, Const))
    picked = {name: when for when, name in names if isinstance(name, (str, int)) and name in table}
    if picked or not isinstance(key, Unknown) or len(table) > MOST_CALLABLES or not all(map(is_code, table.values())):
        return picked
    return dict(zip(table, _first_matches(m, key, map(Const, table)), strict=True))


def left_out(m: Machine, name: str, rows: Iterable[Value], when: Condition) -> Unknown:
    """One of the rows that are not followed."""
    if not (code := code_in(rows)):
        return Unknown()
    m.give_up("too-many", name, code, only=when)
    return Unknown(sources=tuple(code), selects=True)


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
    matches = _first_matches(m, subject, [wanted for wanted, _ in rows])
    return choose([*zip(matches, (result for _, result in rows), strict=True), (~any_of(matches), otherwise)])


def _first_matches(m: Machine, subject: Value, candidates: Iterable[Const]) -> list[Condition]:
    """When it equals each of them, and none before that."""
    matches = []
    covered = NEVER
    for candidate in candidates:
        holds = compare(m, subject, "==", candidate) if is_chosen(subject) else new_condition()
        matches.append(holds & ~covered)
        covered |= holds
    return matches
