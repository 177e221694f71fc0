"""The methods that the project wrote for a class."""

from auditor.analysis.domain.values import Class, Decorated, Function


def method_named(cls: Class, name: str) -> Function | None:
    """Its own or an inherited one. None if it has only a library's."""
    for owner in cls.lineage:
        member = owner.slots.values.get(name) if owner.in_project else None
        function = member.function if isinstance(member, Decorated) else member
        if isinstance(function, Function):
            return function
    return None
