"""TorchScript's interpreter reads devices natively, so what it makes `on x.device` is placed beside its arguments."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ..tracing.patching import wrap
from .driver import Driver
from .marks import doubt, scoped

_named_by_schema: dict[str, bool] = {}


def install(driver: Driver) -> None:
    # A fused kernel runs no operator, so its results would go unmarked.
    torch._C._set_graph_executor_optimize(False)
    torch._C._jit_set_texpr_fuser_enabled(False)
    for kind in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        kind.__call__ = _beside_arguments(kind.__call__)
    wrap(torch.jit, "load", _load)


def _load(load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What was saved from a virtual GPU is on the CPU in the archive."""
    module = load(*args, **kwargs)
    doubt([*module.parameters(), *module.buffers()])
    return module


def _beside_arguments(call: Callable[..., Any]) -> Callable[..., Any]:
    def run(script: Any, /, *args: Any, **kwargs: Any) -> Any:
        with scoped("beside", (*args, *kwargs.values())), torch._C.DisableTorchFunction():
            result = call(script, *args, **kwargs)
        if _names_the_cpu(script):
            doubt(tree_leaves(result))
        return result

    return run


def _names_the_cpu(script: Any) -> bool:
    """A move there moves nothing, since the script's tensors never left, and so they keep their marks."""
    if (schema := str(script.schema)) not in _named_by_schema:
        try:
            graph = str(script.inlined_graph)
        except RuntimeError:
            # A method of a native class has none.
            graph = ""
        _named_by_schema[schema] = "cpu" in re.sub(r"#.*|device=cpu", "", graph)
    return _named_by_schema[schema]
