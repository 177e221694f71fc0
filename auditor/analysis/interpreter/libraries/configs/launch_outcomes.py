"""How a job's tests of its inputs come out under one launch command."""

from auditor.analysis.domain.conditions import ALWAYS, Condition
from auditor.analysis.domain.launch_values import TestedInputs, value_in
from auditor.analysis.domain.values import Const, Unknown
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import passes
from auditor.model.launch import Launch
from auditor.sources.launch.launchers import exports

MOST_INPUTS_SETTLED = 200


def settled(m: Machine, launch: Launch) -> Condition:
    """The outcome under one command of each test that the job makes of a flag or a variable, where that is known."""
    known = ALWAYS
    for value in list(m.state(TestedInputs).values)[:MOST_INPUTS_SETTLED]:
        if isinstance(constant := _constant(value, launch), Const):
            for test, passed in list(value.tests.items()):
                outcome = passed if passes(m, constant, test) else ~passed
                # The tests of an input may have been tied to those of others.
                known = known & outcome or known
    return known


def _constant(value: Unknown, launch: Launch) -> object:
    name = value.input.label[1:] if value.input and value.input.label.startswith("$") else None
    found = value_in(value, launch)
    # Such a variable is mostly tested for being set.
    return Const("1") if found is None and name and not launch.variable(name) and exports(launch, name) else found
