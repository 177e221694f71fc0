"""Fills in the language's hooks from `tracking` and `libraries`."""

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking.state import ProcessState, ThreadState
from auditor.analysis.timeline.events.base import Moment


def moment(m: Machine, guard: Condition) -> Moment:
    selected = m.state(ThreadState).selected | m.state(ProcessState).isolated
    return Moment(len(m.events), m.site, m.context, guard, selected, m.unsure)
