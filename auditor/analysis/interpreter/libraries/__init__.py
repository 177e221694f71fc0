"""Functions that the interpreter carries out itself: builtins, the core of torch, and the `fx` effects of stubs."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache

from auditor.analysis.domain.values import Arguments, Value
from auditor.analysis.interpreter.python.machine import Machine

Native = Callable[[Machine, Arguments], Value]

_registry: dict[str, Native] = {}


def native(*names: str) -> Callable[[Native], Native]:
    def register(function: Native) -> Native:
        _registry.update(dict.fromkeys(names, function))
        return function

    return register


def find(name: str) -> Native | None:
    import_families()
    return _registry.get(name)


@cache
def import_families() -> None:
    for family in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{family.name}")
