"""Joins values that hold under different conditions, and takes them apart again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition, any_of, new_condition
from auditor.analysis.domain.model_parts import is_model
from auditor.analysis.domain.values import (
    FALSE,
    MISSING,
    TRUE,
    Bound,
    Choice,
    Class,
    Const,
    Function,
    Instance,
    Role,
    Text,
    Unknown,
    Value,
    is_tensor,
    options,
)

if TYPE_CHECKING:
    from auditor.analysis.timeline.events.device import CheckpointLoaded

# Beyond these, options are merged into an unknown and conditions are replaced by opaque tests.
MOST_OPTIONS = 8
# What is merged can no longer be called, so more of these are kept.
MOST_CALLABLES = 16
LARGEST_CONDITION = 40
# The only kinds of value that `narrow` can change.
NARROWED = (Choice, Unknown)


def when_equal(value: Value, *wanted: Value) -> Condition:
    if not isinstance(value, Choice):
        return ALWAYS if value in wanted else NEVER
    return any_of([when for when, option in value.options if option in wanted])


def boolean(condition: Condition) -> Value:
    if condition is ALWAYS or condition is NEVER:
        return TRUE if condition is ALWAYS else FALSE
    return choose([(condition, TRUE), (~condition, FALSE)])


def choose(alternatives: Iterable[tuple[Condition, Value]]) -> Value:
    """Joins values whose conditions exclude each other."""
    grouped: dict[Value, Condition] = {}
    for outer, value in alternatives:
        if isinstance(value, Choice):
            for inner, option in value.options:
                if when := outer & inner:
                    earlier = grouped.get(option)
                    grouped[option] = when if earlier is None else earlier | when
        elif outer:
            earlier = grouped.get(value)
            grouped[value] = outer if earlier is None else earlier | outer
    if len(grouped) < 2:
        return next(iter(grouped)) if grouped else Unknown()
    _merge(grouped, list(filter(is_tensor, grouped)))
    if len(grouped) > 3:
        _merge(grouped, [option for option in grouped if _is_featureless(option)][1:])
    if len(grouped) > MOST_OPTIONS:
        _merge(grouped, [option for option in grouped if isinstance(option, (Unknown, Text))][1:])
    if len(grouped) > (MOST_CALLABLES if all(map(is_code, grouped)) else MOST_OPTIONS):
        _merge(grouped, [option for option in grouped if option is not MISSING][MOST_OPTIONS - 2 :])
    if len(grouped) == 1:
        return next(iter(grouped))
    for when in grouped.values():
        if when.size > LARGEST_CONDITION and when.exceeds(LARGEST_CONDITION):
            _shrink_conditions(grouped)
            break
    return Choice(tuple(zip(grouped.values(), grouped, strict=True)))


def is_code(value: Value) -> bool:
    """Whether a call of it, or of its methods, runs the project's code."""
    match value:
        case Function():
            return bool(value.scope.module.shown)
        case Class():
            return value.in_project
        case Instance():
            return value.cls.in_project
        case Bound():
            return is_code(value.receiver)
    return False


def code_in(values: Iterable[Value]) -> list[Value]:
    return [option for value in values for _, option in options(value) if is_code(option)]


def _is_featureless(value: Value) -> bool:
    """A method of a model is not: merged with another, its call would reach neither model."""
    if not isinstance(value, Unknown) or (value.owner is not None and is_model(value.owner)):
        return False
    return not (value.role or value.input or value.slots.values)


def _shrink_conditions(grouped: dict[Value, Condition]) -> None:
    left = ALWAYS
    *others, last = sorted(grouped, key=lambda option: grouped[option].weight)
    for option in others:
        grouped[option] = grouped[option].within(LARGEST_CONDITION // 2) & left
        left &= ~grouped[option]
    grouped[last] = left


def _merge(grouped: dict[Value, Condition], merged: Sequence[Value]) -> None:
    if len(merged) > 1:
        choice = Choice(tuple((grouped.pop(option), option) for option in merged))
        one = Unknown(
            role=_common_role(merged), sources=(choice,), tracked=ALWAYS, selects=True, loaded=_checkpoint_of(merged)
        )
        grouped[one] = any_of(when for when, _ in choice.options)


def _checkpoint_of(values: Sequence[Value]) -> CheckpointLoaded | None:
    return next((value.loaded for value in values if isinstance(value, Unknown) and value.loaded), None)


def _common_role(values: Sequence[Value]) -> Role:
    roles = {value.role if isinstance(value, Unknown) else "" for value in values}
    return "output" if roles == {"tensor", "output"} else roles.pop() if len(roles) == 1 else ""


def either(values: Iterable[Value]) -> Value:
    """Any one of these, for reasons that the scan cannot know."""
    distinct = list(dict.fromkeys(values))
    if not distinct:
        return Unknown()
    if len(distinct) == 1:
        return distinct[0]
    flat = list(dict.fromkeys(option for value in distinct for _, option in options(value)))
    unknowns = [value for value in flat if isinstance(value, Unknown) and value.role != "model"]
    plain = len(unknowns) + sum(isinstance(value, Const) for value in flat) == len(flat)
    if plain or len(flat) > MOST_OPTIONS:
        role = _common_role(unknowns) if plain else ""
        return Unknown(role=role, sources=tuple(distinct), tracked=ALWAYS, selects=True, loaded=_checkpoint_of(flat))
    result = flat[0]
    for value in flat[1:]:
        this = new_condition()
        result = choose([(~this, result), (this, value)])
    return result


def narrow(value: Value, path: Condition) -> Value:
    """Drops the options that cannot hold on this path."""
    if not isinstance(value, Choice):
        # A join blurs large conditions, and the training loop's `loss` would then show through the evaluation's.
        latest = value.latest if isinstance(value, Unknown) else None
        return narrow(latest[1], path) if latest and path.implies(latest[0]) else value
    possible = [option for option in value.options if option[0] & path]
    if len(possible) == len(value.options):
        return value
    return Choice(tuple(possible)) if len(possible) > 1 else possible[0][1] if possible else Unknown()


def or_else(value: Value, fallback: Value) -> Value:
    """`value`, with `fallback` wherever it is missing."""
    if not isinstance(value, Choice):
        return fallback if value is MISSING else value
    return choose((when, fallback if option is MISSING else option) for when, option in value.options)


def may_be_missing(value: Value) -> bool:
    if isinstance(value, Choice):
        for _, option in value.options:
            if option is MISSING:
                return True
    return value is MISSING
