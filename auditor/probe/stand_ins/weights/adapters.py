"""A PEFT adapter needs only its `adapter_config.json`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from ...state import Probe
from ...tracing.patching import wrap, wrap_if_present
from .._missing import provide
from .._saved import has_weights
from .._values import made_up
from ..checkpoints.content import Checkpoint
from .configs import name_weights


def install(probe: Probe) -> None:
    def read(real: Callable[..., Any], /, model_id: Any, *args: Any, **options: Any) -> Any:
        if has_weights(model_id, options):
            return real(model_id, *args, **options)
        name_weights(probe, model_id, options.get("subfolder"))
        return Checkpoint()

    def patch(peft: Any) -> None:
        wrap_if_present(peft, "load_peft_weights", read)
        wrap(peft, "set_peft_model_state_dict", _set_adapter)

    def patch_model(module: Any) -> None:
        if not hasattr(module, "load_peft_weights"):
            wrap_if_present(module, "PeftModel.load_adapter", _provide_file)

    probe.imports.after("peft.utils.save_and_load", patch)
    probe.imports.after("peft.peft_model", patch_model)


def _provide_file(load: Callable[..., Any], model: Any, /, model_id: Any, *args: Any, **options: Any) -> Any:
    """PEFT 0.4 looks for the file itself, and takes a folder without it for a name on the Hub."""
    if os.path.isdir(model_id) and not has_weights(model_id, options):
        provide(os.path.join(model_id, "adapter_model.bin"))
    return load(model, model_id, *args, **options)


def _set_adapter(
    real: Callable[..., Any],
    /,
    model: Any,
    peft_model_state_dict: Any,
    adapter_name: str = "default",
    *args: Any,
    **options: Any,
) -> Any:
    """The base model keeps its weights, which may be real."""
    if not isinstance(peft_model_state_dict, Checkpoint):
        return real(model, peft_model_state_dict, adapter_name, *args, **options)
    Checkpoint.awaited_in = None
    own = {name: one for name, one in model.named_parameters() if adapter_name in name.split(".")}
    weights = {name: made_up(name, one) for name, one in own.items()}
    model.load_state_dict(weights, strict=False, assign=any(one.is_meta for one in own.values()))
    return sys.modules["torch"].nn.modules.module._IncompatibleKeys([], [])
