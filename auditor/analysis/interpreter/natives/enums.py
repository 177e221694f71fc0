"""The members of an enum, which tests must tell apart."""

from msgspec import Struct

from auditor.analysis.interpreter.machine import Machine
from auditor.analysis.interpreter.natives import native
from auditor.analysis.values import Arguments, Const, Value


class _Members(Struct):
    count: int = 0


@native("enum.auto")
def _auto(m: Machine, arguments: Arguments) -> Value:
    """A number that no other member has."""
    members = m.state(_Members)
    members.count += 1
    return Const(members.count)
