"""A method of an object whose class the scan lost, such as one that a config file builds.

Under a test of the rank it is worth a guess: if just one of the project's methods fits the call, its collectives are
taken to be the call's. Nothing else that the method does is kept.
"""

from copy import copy

from auditor.analysis.domain.values import Arguments, Bound, Class, Function
from auditor.analysis.interpreter.python import calls, classes
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import rank_dependence, unfollowed_calls
from auditor.analysis.interpreter.tracking.state import ThreadState
from auditor.analysis.timeline.events.ranks import CollectiveCalled


def follow(m: Machine, candidates: list[Function]) -> None:
    if len(candidates) != 1 or not (cls := candidates[0].scope.defines) or not rank_dependence.picks_ranks(m, m.path):
        return
    if unfollowed_calls.summaries(m).may(candidates, "collective"):
        for event in _collectives_of(m, cls, candidates[0]):
            event.moment = event.moment._replace(order=len(m.events))
            m.emit(event)


def _collectives_of(m: Machine, cls: Class, method: Function) -> list[CollectiveCalled]:
    start, profiles = len(m.events), m.profiles
    with m.aside(ThreadState):
        m.loops, m.profiles = [], {key: copy(profile) for key, profile in profiles.items()}
        try:
            with m.inside("guess", method.definition.name):
                calls.call(m, Bound(method, classes.blank(m, cls)), Arguments(more_keywords=True))
            return [event for event in m.events[start:] if isinstance(event, CollectiveCalled)]
        finally:
            m.profiles = profiles
            del m.events[start:]
