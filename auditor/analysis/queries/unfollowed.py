"""The question behind every claim that something never happens: could code that was not followed have done it?"""

from collections.abc import Iterable, Iterator

from auditor.analysis.domain.conditions import ALWAYS, Condition
from auditor.analysis.domain.values import (
    Class,
    Container,
    Function,
    Instance,
    Unknown,
    Value,
    is_tensor,
    may_have_graph,
    options,
)
from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.language import Unfollowed
from auditor.analysis.timeline.summaries import Summary, run_by_calling, within
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks.effects import RELEASING_METHODS, of_function, of_method
from auditor.model.job import Effect
from auditor.sources.python.walking import SHRINKING_METHODS

# Code needs no argument to have these.
_ON_THE_PROCESS: frozenset[Effect] = frozenset({"selects-device", "collective", "reads-rank"})
_ON_A_HOLDER: frozenset[Effect] = frozenset({"empties", "releases"})
_ONLY_IF_GIVEN: frozenset[Effect] = frozenset({"collective", "splits-data"})
# A project seldom writes code for these that it never uses, unlike the spare helpers that set up or join ranks.
_EVEN_IF_UNCALLED: frozenset[Effect] = _ON_A_HOLDER | {"checkpoints"}
# How far into its arguments code is taken to reach.
DEEPEST_HELD = 3


def unfollowed_that_may(
    timeline: Timeline,
    effect: Effect,
    when: Condition = ALWAYS,
    *,
    before: Event | None = None,
    within: Context | None = None,
    on: Value | None = None,
) -> list[Unfollowed]:
    """What was not followed and may have this effect under `when`: before an event, inside a context, on an object."""
    holders = _holders(timeline, on) if on and effect in _ON_A_HOLDER else frozenset()
    return [
        one
        for one in timeline.of(Unfollowed)
        if (before is None or one.is_untimed or one.precedes(before))
        and (within is None or one.is_untimed or one.has_no_end or one.within(within))
        and one.guard & when
        and _may(timeline, one, effect, on, holders)
    ]


def effects_of(timeline: Timeline, one: Unfollowed, effects: Iterable[Effect]) -> list[Effect]:
    """Those that it may have, on whichever object."""
    return [effect for effect in effects if _may(timeline, one, effect, None, frozenset())]


def may_run(one: Unfollowed) -> list[Function]:
    """The project's functions that it may start with."""
    functions = [function for value in one.functions for function in run_by_calling(value)]
    if one.why == "unresolved":
        # Such a library may use the project's objects in any way.
        given = [value for argument in one.arguments for value in within(argument)]
        functions += [function for value in (*given, *_members(given)) for function in run_by_calling(value)]
    return functions


def _may(timeline: Timeline, one: Unfollowed, effect: Effect, on: Value | None, holders: frozenset[str]) -> bool:
    if one.has_no_end:
        return True
    if one.why == "decorator":
        return False  # its function is followed where the job calls it, and is a hook otherwise
    if one.why == "uncalled" and effect not in _EVEN_IF_UNCALLED:
        return False
    if on and effect in _ONLY_IF_GIVEN and on not in _held_by(one.arguments):
        return False
    if _library_may(one, effect, on, holders):
        return True
    functions, summaries = may_run(one), timeline.summaries
    if on is None or effect not in _ON_A_HOLDER:
        picks_its_share = on and effect == "splits-data" and summaries.may(functions, "reads-rank")
        return picks_its_share or summaries.may(functions, effect)
    is_given = bool(functions) and on in _held_by(one.arguments)

    def test(function: Function, summary: Summary) -> bool:
        return function.definition.name != "__init__" and _lets_go(summary, effect, on, holders, is_given)

    return summaries.reach(functions, (effect, on, is_given), test)


def _library_may(one: Unfollowed, effect: Effect, on: Value | None, holders: frozenset[str]) -> bool:
    if one.why == "unresolved":
        return effect in _ON_THE_PROCESS or of_function(one.name) == effect or _is_given_enough(one, effect, on)
    if one.why == "lost" and not one.functions:
        return effect in _ON_A_HOLDER and on in _held_by(one.arguments)
    if one.why != "lost-receiver":
        return False
    if effect == "empties":
        receiver = one.arguments[0]
        return one.name in SHRINKING_METHODS and isinstance(receiver, Unknown) and receiver.name in holders
    if effect == "releases":
        return one.name in _releasing_methods(on) and len(one.arguments) == 1
    return of_method(one.name) == effect


def _is_given_enough(one: Unfollowed, effect: Effect, on: Value | None) -> bool:
    """An unknown library can change only what it can get at."""
    given = _held_by(one.arguments)
    if on:
        return on in given
    if effect == "backward":
        return any(isinstance(value, Unknown) and _may_be_a_loss(value) for value in given)
    return effect != "checkpoints" and any(isinstance(value, Instance | Container) for value in given)


def _may_be_a_loss(value: Unknown) -> bool:
    is_computed = is_tensor(value) or not (value.owner or value.selects)
    return is_computed and may_have_graph(value) and bool(value.tracked)


def _lets_go(summary: Summary, effect: Effect, on: Value, holders: frozenset[str], is_given: bool) -> bool:
    """An attribute is known by its name. A variable may be anything that the function mentions or is given."""
    text, methods = summary.outline, _releasing_methods(on)
    if effect == "empties":
        places = text.emptied
    else:
        places = {call[:-1] for call in text.bare_calls if len(call) > 1 and call[-1] in methods}
    if any(place[-1] in holders for place in places):
        return True
    through_a_variable = any(len(place) == 1 and place[0] in text.variables for place in places)
    return through_a_variable and (is_given or any(name[-1] in holders for name in text.references))


def _releasing_methods(on: Value | None) -> frozenset[str]:
    if not isinstance(on, Instance):
        return RELEASING_METHODS
    own = {name for name in RELEASING_METHODS if any(name in cls.slots.values for cls in on.cls.lineage)}
    return frozenset(own) or RELEASING_METHODS


def _holders(timeline: Timeline, value: Value) -> frozenset[str]:
    """The attributes and global variables through which it can be reached."""
    if isinstance(value, Container):
        return frozenset([value.holder.rpartition(".")[2]])
    owners = {
        one for call in timeline.calls for one in (call.result, call.arguments.get(0)) if isinstance(one, Instance)
    }
    modules = {function.scope.module for function in timeline.summaries.functions.values()}
    places = [one.slots for one in owners] + [one.slots for one in modules]
    return frozenset(
        str(name) for place in places for name, held in place.values.items() if value in _held_by([held], 1)
    )


def _held_by(values: Iterable[Value], depth: int = DEEPEST_HELD) -> set[Value]:
    found: set[Value] = set()
    for _ in range(depth + 1):
        fresh = {one for value in values for _, one in options(value)} - found
        found |= fresh
        values = [part for one in fresh for part in _parts(one)]
    return found


def _parts(value: Value) -> Iterable[Value]:
    if isinstance(value, Container):
        return value.contents()
    return value.slots.values.values() if isinstance(value, Instance | Unknown) else ()


def _members(values: list[Value]) -> Iterator[Value]:
    for value in values:
        cls = value.cls if isinstance(value, Instance) else value
        for one in cls.lineage if isinstance(cls, Class) else ():
            yield from one.slots.values.values() if one.in_project else ()
