"""Whose a function or a method is."""

from auditor.analysis.domain.values import Bound, Class, Decorated, Function, Method, Unknown, Value


def method_named(cls: Class, name: str) -> Function | None:
    """Its own or an inherited one. None if it has only a library's."""
    for owner in cls.lineage:
        member = owner.slots.values.get(name) if owner.in_project else None
        function = member.function if isinstance(member, Decorated) else member
        if isinstance(function, Function):
            return function
    return None


def is_the_projects(callee: Value) -> bool:
    """Whether it is a function or a method that the project defines."""
    function = callee.function if isinstance(callee, Bound) else callee
    return isinstance(function, Function) and bool(function.scope.module.shown)


def receiver_of(callee: Value) -> Value | None:
    if isinstance(callee, Bound | Method):
        return callee.receiver
    return callee.owner if isinstance(callee, Unknown) else None
