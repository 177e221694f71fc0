"""TorchScript's interpreter reads devices natively, so what it makes `on x.device` is placed beside its arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .driver import Driver
from .marks import scoped


def install(driver: Driver) -> None:
    # A fused kernel runs no operator, so its results would go unmarked.
    torch._C._set_graph_executor_optimize(False)
    torch._C._jit_set_texpr_fuser_enabled(False)
    for kind in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        kind.__call__ = _beside_arguments(kind.__call__)


def _beside_arguments(call: Callable[..., Any]) -> Callable[..., Any]:
    def run(script: Any, /, *args: Any, **kwargs: Any) -> Any:
        with scoped("beside", (*args, *kwargs.values())), torch._C.DisableTorchFunction():
            return call(script, *args, **kwargs)

    return run
