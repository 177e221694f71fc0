"""Checkpointing options that a script offers and does not act on."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.conditions import NEVER, Condition, any_of
from auditor.analysis.domain.values import (
    Bound,
    Class,
    Container,
    External,
    Function,
    Instance,
    Method,
    Unknown,
    Value,
    is_a,
    options,
)
from auditor.analysis.queries.sharding.objects import objects_of
from auditor.analysis.queries.unfollowed import unfollowed_that_may
from auditor.analysis.timeline.events.language import CallMade
from auditor.analysis.timeline.events.models import Backward, CheckpointingAsked, ModelLoaded, OptionOffered
from auditor.analysis.timeline.timeline import Timeline

_ONLY_SHOWS = ("print", "info", "debug", "warning", "warn", "log", "format", "str", "bool")
# Transformers cannot keep its key-value cache while it checkpoints, so scripts turn that off with the same option.
_CACHE = "use_cache"


class IdleOption(Struct, frozen=True):
    offered: OptionOffered
    # Empty if it is never applied. Else where it is applied, and when the job trains without that.
    applied: list[CheckpointingAsked]
    when: Condition = NEVER
    load: ModelLoaded | None = None


def idle_options(timeline: Timeline) -> Iterator[IdleOption]:
    asked = timeline.of(CheckpointingAsked)
    for offered in timeline.of(OptionOffered) if timeline.trains else ():
        option = _Option(offered.value)
        applied = [event for event in asked if event.guard.implies(option.on)]
        found = _applied_in_part(timeline, offered, option.on, applied) if applied else _unapplied(timeline, offered)
        if found and not _is_handed_on(timeline, option, any_of(event.guard for event in applied)):
            yield found


def _unapplied(timeline: Timeline, offered: OptionOffered) -> IdleOption | None:
    asked = any_of(one.guard for one in timeline.of(CheckpointingAsked))
    is_on_regardless = all(step.guard.implies(asked) for step in timeline.of(Backward))
    return None if asked and (offered.value.tests or is_on_regardless) else IdleOption(offered, [])


def _applied_in_part(
    timeline: Timeline, offered: OptionOffered, on: Condition, applied: list[CheckpointingAsked]
) -> IdleOption | None:
    somehow = any_of(event.guard.possibly() for event in timeline.of(CheckpointingAsked))
    for backward in timeline.of(Backward):
        if (when := backward.guard & on & ~somehow).is_plausible:
            loads = [load for load in timeline.of(ModelLoaded) if load.guard & when]
            load = min(loads, key=lambda load: bool(load.guard & somehow), default=None)
            return IdleOption(offered, applied, when, load)
    return None


class _Option:
    def __init__(self, value: Unknown) -> None:
        self.value = value
        self.on = value.tests.get(("bool", None), NEVER)

    def decides(self, value: Value, depth: int = 2) -> bool:
        """Whether it is the option, is picked by it, or is a list or dict that holds such a value."""
        return any(
            one is self.value
            or (bool(self.on) and (when.implies(self.on) or when.implies(~self.on)))
            or (isinstance(one, Container) and depth > 0 and any(self.decides(item, depth - 1) for item in _items(one)))
            for when, one in options(value)
        )


def _items(container: Container) -> Iterator[Value]:
    """`vars(args)` is the namespace itself, which trackers and loggers are given."""
    if not container.entries.prefix:
        yield from (item for _, item in container.items)
        yield from (item for key, item in container.entries.values.items() if key != _CACHE)


def _is_handed_on(timeline: Timeline, option: _Option, applied: Condition) -> bool:
    """To a library, to an object that may act on it later, or to code that was not followed."""
    guards = (call.guard & option.on or call.guard for call in timeline.calls if _acts_on(call, option))
    return (
        not all(guard.implies(applied.possibly()) for guard in guards)
        or any(_keeps(one, option) for one in objects_of(timeline))
        or bool(unfollowed_that_may(timeline, "checkpoints", on=option.value))
    )


def _acts_on(call: CallMade, option: _Option) -> bool:
    """Whether a library's function is given the option, or is called only when it is on."""
    if all(_is_inert(one) for _, one in options(call.callee)):
        return False
    given = [*call.arguments.positional, *(one for key, one in call.arguments.keywords.items() if key != _CACHE)]
    return call.guard.implies(option.on) or any(map(option.decides, given))


def _is_inert(callee: Value) -> bool:
    """The project's own code is followed, so its calls speak for themselves. A logger only shows what it gets."""
    match callee:
        case Bound():
            return _is_inert(callee.function)
        case Function():
            return bool(callee.scope.module.shown)
        case Class():
            return callee.in_project
        case External() | Unknown() | Method():
            return callee.name.rpartition(".")[2] in _ONLY_SHOWS
    return False


def _keeps(holder: Instance | Unknown, option: _Option) -> bool:
    """Anywhere but in the parsed options themselves. The scan's and the stubs' own attributes do not count."""
    is_parsed = isinstance(holder, Instance) and (is_a(holder, "Namespace") or holder.cls.is_dataclass)
    return any(
        option.decides(value)
        for key, value in holder.slots.values.items()
        if key != _CACHE and str(key).isidentifier() and not (is_parsed and key == option.value.name)
    )
