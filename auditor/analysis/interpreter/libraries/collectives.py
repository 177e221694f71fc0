"""The effects with which stubs describe collectives."""

from auditor.analysis.domain.values import NONE, Arguments, Const, External, Value
from auditor.analysis.interpreter.libraries import native
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import hidden_collectives


@native("fx.agree")
def _agree(m: Machine, arguments: Arguments) -> Value:
    """(tensor or list), which is the same on every rank from here on."""
    hidden_collectives.share_objects(m, arguments.get(0))
    return NONE


@native("fx.is_world")
def _is_world(m: Machine, arguments: Arguments) -> Value:
    """(group)"""
    return m.each(arguments.get(0), lambda group: Const(isinstance(group, External) and group.name.endswith(".WORLD")))
