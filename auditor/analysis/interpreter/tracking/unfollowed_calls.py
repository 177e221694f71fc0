"""Records the calls behind which the project's own code may run unseen."""

from collections.abc import Sequence
from functools import partial
from weakref import WeakKeyDictionary

from msgspec import Struct

from auditor.analysis.domain.conditions import ALWAYS
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import (
    Arguments,
    Bound,
    Class,
    Container,
    External,
    Function,
    Instance,
    Unknown,
    Value,
)
from auditor.analysis.interpreter.python import stubs
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.language import Unfollowed
from auditor.analysis.timeline.summaries import Summaries, run_by_calling, within
from auditor.frameworks.effects import BASES_WITHOUT_HOOKS, RELEASING_METHODS, makes_its_own_objects, of_method
from auditor.frameworks.libraries import is_understood
from auditor.model.job import GaveUp
from auditor.sources.python.references import Outline
from auditor.sources.python.store import ModuleStore
from auditor.sources.python.walking import SHRINKING_METHODS

# A store keeps its trees, so their identities last as long as it does.
_outlines: WeakKeyDictionary[ModuleStore, dict[int, Outline]] = WeakKeyDictionary()


class _SoFar(Struct):
    summaries: Summaries | None = None
    # The library call that each unknown came from, among the first `read` of the job's calls.
    makers: dict[Value, str] = {}
    read: int = 0


def new_summaries(m: Machine) -> Summaries:
    return Summaries(m.functions, partial(stubs.resolve, m), _outlines.setdefault(m.store, {}))


def summaries(m: Machine) -> Summaries:
    """While the job is still being read. They know of the functions that have been defined by then."""
    state = m.state(_SoFar)
    state.summaries = state.summaries or new_summaries(m)
    return state.summaries


def note_library_call(m: Machine, name: str, arguments: Arguments) -> None:
    """A library may call the functions that it is given."""
    given = (one for argument in arguments.values() for one in within(argument, 1))
    if functions := [one for one in given if isinstance(one, Function | Bound)]:
        m.give_up("handed-over", name, functions, arguments.values())


def note_lost_call(m: Machine, callee: Unknown, arguments: Arguments) -> list[Function]:
    """The project's functions that the callee may be."""
    if not m.frame.scope.module.shown:
        return []
    receiver, maker = callee.owner, _maker_of(m, callee)
    if maker and not is_understood(maker.partition(".")[0]) and any(map(_is_an_object, arguments.values())):
        m.give_up("unresolved", f"{maker}.{callee.name}" if receiver else maker, arguments=arguments.values())
    else:
        note_library_call(m, callee.name, arguments)
    if functions := [function for value in _candidates(callee) for function in run_by_calling(value)]:
        m.give_up("lost", callee.name, functions, arguments.values())
        return functions
    if callee.role or makes_its_own_objects(maker):
        return []
    if receiver is None and any(isinstance(one, Instance | Container) for one in arguments.values()):
        m.give_up("lost", callee.name, arguments=arguments.values())
    if not isinstance(receiver, Unknown) or receiver.role:
        return []
    functions = [one for one in summaries(m).named(callee.name) if _accepts(one, arguments)]
    if functions or _has_an_effect(callee.name, arguments):
        m.give_up("lost-receiver", callee.name, functions, (receiver, *arguments.values()))
    return functions


def may_read_the_rank(m: Machine, events: Sequence[Event]) -> bool:
    """Whether the call that has just made these events was not followed, and may be of a function that does."""
    here = (
        one for one in events if isinstance(one, Unfollowed) and one.context is m.context and one.why != "handed-over"
    )
    functions = [function for one in here for value in one.functions for function in run_by_calling(value)]
    return bool(functions) and summaries(m).may(functions, "reads-rank")


def note_uncalled(m: Machine, functions: list[Function]) -> None:
    """At the end of a job. A constructor is left out, since no object that matters here has come from it."""
    built = {cls for call in m.calls if isinstance(call.result, Instance) for cls in call.result.cls.lineage}
    with_hooks = {base for cls in built if cls.in_project and has_hooks(cls) for base in cls.lineage}
    decorators = (one for one in m.events if isinstance(one, Unfollowed) and one.why == "decorator")
    decorated = {function for one in decorators for function in run_by_calling(one.functions[0])}
    moment = m.now()._replace(guard=ALWAYS)
    for function in functions:
        if function.definition.name != "__init__":
            there = moment._replace(site=Site(function.scope.module.shown, function.definition))
            why: GaveUp = "hook" if function.scope.defines in with_hooks or function in decorated else "uncalled"
            m.events.append(Unfollowed(there, why, function.definition.name, [function]))


def _candidates(callee: Unknown) -> tuple[Value, ...]:
    return callee.sources if callee.selects else ()


def _maker_of(m: Machine, value: Unknown) -> str:
    """The library's function that returned it, or returned what it is a part or a product of."""
    state = m.state(_SoFar)
    for call in m.calls[state.read :]:
        if isinstance(call.result, Unknown) and call.result not in state.makers:
            callee = call.callee
            state.makers[call.result] = callee.name if isinstance(callee, External) else _known_maker(state, callee)
    state.read = len(m.calls)
    return _known_maker(state, value)


def _known_maker(state: _SoFar, value: Value | None) -> str:
    while isinstance(value, Unknown) and value not in state.makers:
        value = value.owner
    return state.makers[value] if isinstance(value, Unknown) else ""


def _is_an_object(value: Value) -> bool:
    return any(isinstance(one, Instance) for one in within(value, 1))


def has_hooks(cls: Class) -> bool:
    """Whether it has a framework's base class that may call its methods."""
    bases = [base for base in cls.ancestors if not base.in_project]
    return bases[0].name not in BASES_WITHOUT_HOOKS if bases else cls.open


def _has_an_effect(method: str, arguments: Arguments) -> bool:
    """If the receiver is a library's."""
    if method in RELEASING_METHODS and not arguments.values():
        return True
    return method in SHRINKING_METHODS or of_method(method) is not None


def _accepts(function: Function, arguments: Arguments) -> bool:
    definition = function.definition
    if definition.decorators or arguments.rest or arguments.more_keywords:
        return True
    parameters = definition.parameters[bool(function.scope.defines) :]
    kinds = [parameter.kind for parameter in parameters]
    left = [one for one in parameters if one.kind == "positional"][len(arguments.positional) :]
    return (
        ("*" in kinds or len(arguments.positional) <= kinds.count("positional"))
        and ("**" in kinds or arguments.keywords.keys() <= {one.name for one in parameters})
        and all(one.default or one.name in arguments.keywords for one in left)
    )
