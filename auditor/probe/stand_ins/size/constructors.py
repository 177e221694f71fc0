"""Brings the calls of modules' constructors to the shrinker."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from ...state import Probe
from ...tracing.patching import wrap
from .shrinker import Shrinker


def install(probe: Probe, shrinker: Shrinker) -> None:
    probe.imports.after("torch", _Constructors(shrinker).start)


class _Constructors:
    """A class has our `__init__` only from `__new__` until that call begins.

    Lightning's `save_hyperparameters` would stop at a frame of ours between a class's `__init__` and its parent's.
    """

    def __init__(self, shrinker: Shrinker) -> None:
        self._shrinker = shrinker
        # The class's own `__init__`, or None if it inherits one.
        self._displaced: dict[type, Any] = {}

    def start(self, torch: Any) -> None:
        base = torch.nn.Module

        def new(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
            create = super(base, kind).__new__
            module = create(kind) if create is object.__new__ else create(kind, *args, **kwargs)
            self._shrinker.thread.newest = id(module)
            # Of torch's own classes, only this one makes repeated blocks from integers.
            if self._shrinker.is_looking and (kind is torch.nn.Transformer or not kind.__module__.startswith("torch.")):
                self._displace(kind)
            return module

        base.__new__ = staticmethod(new)
        wrap(base, "__setstate__", self._set_state)

    def _displace(self, kind: Any) -> None:
        initialise = kind.__init__

        @wraps(initialise)
        def once(module: Any, /, *args: Any, **kwargs: Any) -> None:
            self._restore(kind)
            if type(module) is kind and self._shrinker.is_looking:
                self._shrinker.build(kind, partial(initialise, module), args, kwargs, module)
            else:
                initialise(module, *args, **kwargs)

        if kind not in self._displaced:
            self._displaced[kind], kind.__init__ = vars(kind).get("__init__"), once

    def _restore(self, kind: Any) -> None:
        own = self._displaced.pop(kind, False)
        if own is None:
            del kind.__init__
        elif own:
            kind.__init__ = own

    def _set_state(self, set_state: Callable[..., None], module: Any, /, state: Any) -> None:
        # A copy and an unpickled module get no call of `__init__`.
        self._restore(type(module))
        set_state(module, state)
