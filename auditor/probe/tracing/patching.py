"""Replaces functions of the job's libraries, keeping their names."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce, wraps
from types import ModuleType
from typing import Any


def wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Calls of `owner.name` go to `replacement(original, *args, **kwargs)`."""
    original = getattr(owner, name)

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    if isinstance(owner, ModuleType):
        # Pickle looks a function up by these, and TorchScript cannot compile the wrapper.
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
        vars(wrapper).setdefault("__prepare_scriptable__", lambda: original)
    setattr(owner, name, wrapper)


def wrap_static_method(owner: type, name: str, replacement: Callable[..., Any]) -> None:
    wrap(owner, name, replacement)
    setattr(owner, name, staticmethod(getattr(owner, name)))


def wrap_class_method(owner: type, name: str, replacement: Callable[..., Any]) -> None:
    """As `wrap`. `original` is bound to the class on which the call was made."""
    # It may be native, as `Function.apply` is from torch 2.14 on.
    method = next(vars(base)[name] for base in owner.__mro__ if name in vars(base))

    @wraps(getattr(method, "__func__", method))
    def wrapper(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        return replacement(method.__get__(None, cls), *args, **kwargs)

    setattr(owner, name, classmethod(wrapper))


def wrap_if_present(module: Any, path: str, replacement: Callable[..., Any]) -> None:
    """As `wrap`, for a dotted path that only some releases of the module have."""
    *parents, name = path.split(".")
    owner = reduce(lambda found, part: getattr(found, part, None), parents, module)
    if hasattr(owner, name):
        wrap(owner, name, replacement)


@contextmanager
def overridden(module: ModuleType, **values: Any) -> Iterator[None]:
    """For the block, each of these names that this release of the module has."""
    before = {name: vars(module)[name] for name in values if name in vars(module)}
    vars(module).update({name: values[name] for name in before})
    try:
        yield
    finally:
        vars(module).update(before)


def provide(owner: Any, **functions: Callable[..., Any]) -> None:
    """Each name gets a function of its own, since Dynamo refuses to load if two of torch's names share one."""
    for name, function in functions.items():
        setattr(owner, name, _named(name, function))


def provide_inert(owner: Any, names: str) -> None:
    provide(owner, **dict.fromkeys(names.split(), lambda *args, **kwargs: None))


def _named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    stand_in.__name__ = stand_in.__qualname__ = name
    return stand_in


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
