"""Brings the calls of modules' constructors to the shrinker, and says when a model stays too large."""

from __future__ import annotations

import threading
import weakref
from functools import partial, wraps
from typing import Any

from ...state import Probe
from .shrinker import Shrinker


def install(probe: Probe, shrinker: Shrinker) -> None:
    probe.imports.after("torch", _Constructors(probe, shrinker).start)


class _Constructors:
    def __init__(self, probe: Probe, shrinker: Shrinker) -> None:
        self._probe, self._shrinker = probe, shrinker
        self._lock = threading.RLock()
        self._waiting: set[type] = set()
        self._newest = 0
        self._parameters: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._at_most = 0

    def start(self, torch: Any) -> None:
        base = torch.nn.Module

        def new(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
            create = super(base, kind).__new__
            module = create(kind) if create is object.__new__ else create(kind, *args, **kwargs)
            self._newest = id(module)
            # Of torch's own classes, only this one makes repeated blocks from integers.
            if self._shrinker.is_looking and (kind is torch.nn.Transformer or not kind.__module__.startswith("torch.")):
                self._intercept(kind)
            return module

        base.__new__ = staticmethod(new)
        torch.nn.modules.module.register_module_parameter_registration_hook(self._count)

    def _intercept(self, kind: Any) -> None:
        """For one call only: `save_hyperparameters` stops at a frame between a class's `__init__` and its parent's."""
        own = vars(kind).get("__init__")

        @wraps(kind.__init__)
        def once(module: Any, /, *args: Any, **kwargs: Any) -> None:
            with self._lock:
                if vars(kind).get("__init__") is once:
                    self._waiting.discard(kind)
                    delattr(kind, "__init__") if own is None else setattr(kind, "__init__", own)
            run = partial(once.__wrapped__, module)
            if type(module) is kind and self._shrinker.is_looking:
                self._shrinker.build(kind, run, args, kwargs, module)
            else:
                run(*args, **kwargs)

        with self._lock:
            # A copy gets no call of `__init__`, so the last one may still be waiting.
            if kind not in self._waiting:
                self._waiting.add(kind)
                kind.__init__ = once

    def _count(self, module: Any, name: str, parameter: Any) -> None:
        """As the parameters come, since the RAM cap may end the job before its model is whole."""
        if id(module) != self._newest or parameter is None or not self._parameters_grow(parameter):
            return
        model = self._shrinker.thread.too_large
        # Several models may each fit, and some of them are then likely to be frozen.
        most = self._shrinker.most_parameters * (1 if model else 4)
        if self._at_most > most:
            self._at_most = sum(each.numel() for each in list(self._parameters.values()))
        if self._at_most > most:
            self._probe.journal.note(
                f"{f'`{model.name}`' if model else 'What the job builds'} may not fit in RAM, and could not be made small: "
                f"there is room to train {self._shrinker.most_parameters:,} parameters on each rank, and no integer "
                "among the arguments of a constructor could safely be lowered that far."
            )
            self._at_most = 0

    def _parameters_grow(self, parameter: Any) -> bool:
        if hasattr(parameter, "materialize"):
            return False
        self._parameters[id(parameter)] = parameter
        self._at_most += parameter.numel()
        return True
