"""Puts a class of ours in the place of one of torch's native classes, for the calls that name a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def divert(owner: Any, name: str, build: Callable[..., Any]) -> None:
    """`owner.name(...)` gives what `build` does, or torch's own object if that is None. `isinstance` is unchanged."""
    native = getattr(owner, name)

    class Transparent(type(native)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not diverted:
                return super().__call__(*args, **kwargs)
            built = build(*args, **kwargs)
            return native(*args, **kwargs) if built is None else built

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, native) if cls is diverted else bool(super().__instancecheck__(value))

        def __subclasscheck__(cls, kind: type) -> bool:
            return issubclass(kind, native) if cls is diverted else bool(super().__subclasscheck__(kind))

    diverted: type = Transparent(name, (native,), {"__module__": owner.__name__})
    setattr(owner, name, diverted)
