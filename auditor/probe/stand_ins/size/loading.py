"""Lets a small model load a checkpoint of the large one."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ...state import Probe
from ...tracing.patching import edit_arguments, wrap
from .marks import full_size_of
from .shrinker import Shrinker

_NOTE = "A checkpoint is larger than the model that was made small, so only a part of it was loaded."


def install(probe: Probe, shrinker: Shrinker) -> None:
    def start(torch: Any) -> None:
        wrap(torch.nn.Module, "_load_from_state_dict", partial(_load_module, probe))
        wrap(torch.optim.Optimizer, "load_state_dict", load_optimizer)

    def load_optimizer(load: Callable[..., Any], optimizer: Any, /, state_dict: Any) -> Any:
        if shrinker.shrunk and _is_larger(state_dict, optimizer):
            return probe.journal.note(_NOTE)
        return load(optimizer, state_dict)

    def leave_out_larger(arguments: dict[str, Any]) -> None:
        saved, wanted = arguments["metadata"].state_dict_metadata, arguments["state_dict"]
        sized = [name for name in wanted if shrinker.shrunk and hasattr(saved.get(name), "size")]
        if larger := {name for name in sized if _exceeds(saved[name].size, getattr(wanted[name], "shape", ()))}:
            arguments["state_dict"] = {name: value for name, value in wanted.items() if name not in larger}
            probe.journal.note(_NOTE)

    probe.imports.after("torch", start)
    probe.imports.after(
        "torch.distributed.checkpoint.default_planner",
        lambda planner: edit_arguments(planner, "create_default_local_load_plan", leave_out_larger),
    )


def _load_module(
    probe: Probe, load: Callable[..., Any], module: Any, /, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
) -> Any:
    """`state_dict` is torch's own copy, and is passed on to the module's children."""
    if size := full_size_of(module):
        own = module._parameters | module._buffers
        for key in [key for key in state_dict if key.startswith(prefix)]:
            name, saved = key.removeprefix(prefix), state_dict[key]
            if size.repeats > 1 and name.partition(".")[0] not in module._modules:
                del state_dict[key]
                probe.journal.note(_NOTE)
            elif own.get(name) is not None and _exceeds(getattr(saved, "shape", ()), own[name].shape):
                state_dict[key] = saved[tuple(map(slice, own[name].shape))]
                probe.journal.note(_NOTE)
    return load(module, state_dict, prefix, *args, **kwargs)


def _is_larger(saved: Any, optimizer: Any) -> bool:
    """Whether an optimizer's saved state has more parameters or larger ones."""
    keys = [key for group in saved.get("param_groups", ()) for key in group["params"]]
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    return len(keys) > len(parameters) or any(
        _exceeds(getattr(moment, "shape", ()), parameter.shape)
        for key, parameter in zip(keys, parameters, strict=False)
        for moment in saved["state"].get(key, {}).values()
    )


def _exceeds(saved: Any, own: Any) -> bool:
    return len(saved) == len(own) and saved != own and all(one >= other for one, other in zip(saved, own, strict=True))
