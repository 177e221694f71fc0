"""Replaces a function of the job's libraries, keeping its name and signature."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any


def wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Calls of `owner.name` go to `replacement(original, *args, **kwargs)`."""
    original = getattr(owner, name)

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    setattr(owner, name, wrapper)


def edit_arguments(owner: Any, name: str, edit: Callable[[dict[str, Any]], None]) -> None:
    """`edit` gets each call's arguments by name, defaults included, and may change them."""
    wrap(owner, name, lambda original, /, *args, **kwargs: call_edited(original, edit, args, kwargs))


def call_edited(
    function: Callable[..., Any], edit: Callable[[dict[str, Any]], None], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    import inspect

    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        # The function's own complaint about its arguments is the one that the user should see.
        bound = None
    if bound is None:
        return function(*args, **kwargs)
    bound.apply_defaults()
    edit(bound.arguments)
    return function(*bound.args, **bound.kwargs)
