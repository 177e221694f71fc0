"""`torch.compile` runs eagerly, so that tensors can be traced to their lines. The environment turns Dynamo off."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ..state import Probe
from ..tracing.patching import wrap

# What the job has given to `torch.compile`, by name.
ASKED_FOR: set[str] = set()


def install(probe: Probe) -> None:
    def compile_eagerly(compile: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        torch = sys.modules["torch"]
        result = compile(*args, **kwargs)
        owner = getattr(result, "__self__", result)
        name = getattr(owner, "__name__", type(owner).__name__)
        # Torch and the frameworks decorate functions of their own as they are imported.
        if (
            isinstance(owner, torch.nn.Module)
            or name == "flex_attention"
            or probe.files.path_of(sys._getframe(2).f_code.co_filename)
        ):
            ASKED_FOR.add(name)
            probe.journal.note("`torch.compile` was turned off, and the code ran eagerly.")
        # Scripts count on the wrapper: on `_orig_mod`, and on that prefix in a checkpoint's keys.
        return torch._dynamo.disable(result) if isinstance(result, torch.nn.Module) else result

    probe.imports.after("torch", lambda torch: wrap(torch, "compile", compile_eagerly))
