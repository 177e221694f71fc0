"""The effect with which stubs say what a collective leaves behind."""

from auditor.analysis.interpreter import disguises
from auditor.analysis.interpreter.machine import Machine
from auditor.analysis.interpreter.natives import native
from auditor.analysis.values import NONE, Arguments, Value


@native("fx.agree")
def _agree(m: Machine, arguments: Arguments) -> Value:
    """(tensor or list), which is the same on every rank from here on."""
    disguises.share_objects(m, arguments.get(0))
    return NONE
