"""The effects with which stubs describe collectives."""

from auditor.analysis.interpreter import disguises
from auditor.analysis.interpreter.machine import Machine
from auditor.analysis.interpreter.natives import native
from auditor.analysis.values import NONE, Arguments, Const, External, Value


@native("fx.agree")
def _agree(m: Machine, arguments: Arguments) -> Value:
    """(tensor or list), which is the same on every rank from here on."""
    disguises.share_objects(m, arguments.get(0))
    return NONE


@native("fx.is_world")
def _is_world(m: Machine, arguments: Arguments) -> Value:
    """(group)"""
    return m.each(arguments.get(0), lambda group: Const(isinstance(group, External) and group.name.endswith(".WORLD")))
