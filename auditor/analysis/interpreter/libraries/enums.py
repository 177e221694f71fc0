"""The members of an enum, which tests must tell apart."""

from msgspec import Struct

from auditor.analysis.domain.values import Arguments, Const, Value
from auditor.analysis.interpreter.libraries import native
from auditor.analysis.interpreter.python.machine import Machine


class _Members(Struct):
    count: int = 0


@native("enum.auto")
def _auto(m: Machine, arguments: Arguments) -> Value:
    """A number that no other member has."""
    members = m.state(_Members)
    members.count += 1
    return Const(members.count)
