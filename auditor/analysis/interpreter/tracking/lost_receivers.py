"""A method of an object whose class the scan lost, such as one that a config file builds.

Under a test of the rank it is worth a guess: if just one of the project's classes has a method of that name, its
collectives are taken to be the call's. Nothing else that the method does is kept.
"""

from copy import copy

from auditor.analysis.domain.values import Arguments, Bound, Class, Function, Unknown
from auditor.analysis.interpreter.python import calls, classes
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import rank_dependence
from auditor.analysis.interpreter.tracking.state import ThreadState
from auditor.analysis.timeline.events.ranks import CollectiveCalled, Guessed


def follow(m: Machine, callee: Unknown) -> None:
    receiver = callee.owner
    if not isinstance(receiver, Unknown) or receiver.role or not rank_dependence.picks_ranks(m, m.path):
        return
    owners = [
        cls for _, _, cls in m.classes if cls.in_project and isinstance(cls.slots.values.get(callee.name), Function)
    ]
    if len(owners) != 1:
        return
    well_named = _is_named_after(receiver.name, owners[0])
    # A short name, like `update`, is as likely to be a library's.
    if well_named or callee.name.strip("_").count("_") >= 2:
        found = _collectives_of(m, owners[0], callee.name)
        guess = m.emit(Guessed(m.now(), callee.name, well_named)) if found else None
        for event in found:
            event.moment = event.moment._replace(order=len(m.events))
            m.emit(event)
        if guess:
            guess.end = len(m.events)


def _is_named_after(name: str, cls: Class) -> bool:
    return len(name) > 3 and cls.name.lower().endswith(name.replace("_", "").lower())


def _collectives_of(m: Machine, cls: Class, method: str) -> list[CollectiveCalled]:
    start, profiles = len(m.events), m.profiles
    with m.aside(ThreadState):
        m.loops, m.profiles = [], {key: copy(profile) for key, profile in profiles.items()}
        try:
            calls.call(m, Bound(cls.slots.values[method], classes.blank(m, cls)), Arguments(more_keywords=True))
            return [event for event in m.events[start:] if isinstance(event, CollectiveCalled)]
        finally:
            m.profiles = profiles
            del m.events[start:]
