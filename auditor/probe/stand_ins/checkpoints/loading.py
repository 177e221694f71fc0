"""Fills a made-up checkpoint with weights as a model loads it, one module at a time."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from ...state import Probe
from ...tracing.patching import wrap
from .._missing import JOB
from .._needs import callers
from .._values import made_up
from .content import Checkpoint, is_learned
from .files import any_was_made_up


class _Filling(NamedTuple):
    source: Checkpoint
    is_strict: bool
    # By `id`, each weight and the first name under which it was met, so that tied ones get the same values.
    names: dict[int, tuple[Any, str]]


_filling: ContextVar[_Filling | None] = ContextVar("filling", default=None)


def install(probe: Probe) -> None:
    def patch(torch: Any) -> None:
        wrap(torch.nn.Module, "load_state_dict", _load_weights)
        wrap(torch.nn.Module, "_load_from_state_dict", _load_own_weights)
        wrap(torch.optim.Optimizer, "load_state_dict", keep_state)

    probe.imports.after("torch", patch)
    probe.imports.after("torch.amp.grad_scaler", lambda module: wrap(module.GradScaler, "load_state_dict", keep_state))


def is_made_up(state: Any) -> bool:
    """Code that renames or filters a made-up checkpoint's keys leaves a plain, empty dict."""
    if isinstance(state, Checkpoint):
        return True
    return isinstance(state, Mapping) and not state and (Checkpoint.awaited_in is not None or any_was_made_up())


def keep_state(load: Callable[..., Any], owner: Any, /, state_dict: Any) -> None:
    if not isinstance(state_dict, Checkpoint):
        load(owner, state_dict)


def _load_weights(
    load: Callable[..., Any], model: Any, /, state_dict: Any, strict: bool = True, *args: Any, **options: Any
) -> Any:
    # The project may have merged it into the model's own state, or added keys to it.
    is_merged = Checkpoint.awaited_in == JOB.probe.step and JOB.probe.files.path_of(callers()[0].f_code.co_filename)
    if not is_made_up(state_dict) and not (is_merged and isinstance(state_dict, Mapping)):
        return load(model, state_dict, strict, *args, **options)
    source = state_dict if isinstance(state_dict, Checkpoint) else Checkpoint()
    given = {name: value for name, value in state_dict.items() if not isinstance(value, Checkpoint)}
    token = _filling.set(filling := _Filling(source, strict, {}))
    try:
        result = load(model, given, False, *args, **options)
    finally:
        _filling.reset(token)
        Checkpoint.awaited_in = None
    if source is state_dict:
        return type(result)([name for name in result.missing_keys if name in source.removed], [])
    # The keys of a plain dict are the job's own, and so is a mistake in them.
    if strict and result.unexpected_keys:
        raise RuntimeError(f"Unexpected key(s) in the state_dict for {type(model).__name__}: {result.unexpected_keys}")
    if filling.names:
        JOB.probe.stood_in("checkpoint", type(model).__name__, "random weights for the keys that its state dict lacked")
    return type(result)([], result.unexpected_keys)


def _load_own_weights(
    load: Callable[..., Any],
    module: Any,
    /,
    state_dict: Any,
    prefix: str,
    local_metadata: Any,
    *args: Any,
    **options: Any,
) -> Any:
    if filling := _filling.get():
        state_dict.update(_own_weights(filling, module, state_dict, prefix, local_metadata))
    return load(module, state_dict, prefix, local_metadata, *args, **options)


def _own_weights(filling: _Filling, module: Any, given: Any, prefix: str, metadata: Any) -> dict[str, Any]:
    weights = {}
    for name, tensor in _saved_tensors(module).items():
        key = prefix + name
        if _is_own(given[key], tensor) if key in given else key not in filling.source.removed:
            _, first_name = filling.names.setdefault(id(tensor), (tensor, key))
            is_assigned = metadata.get("assign_to_params_buffers")
            if is_assigned and not tensor.is_meta and not filling.is_strict:
                # The real checkpoint may lack it, as it does an adapter's, and an optimizer may hold it already.
                tensor.detach().copy_(made_up(first_name, tensor))
            else:
                device = filling.source.device if tensor.is_meta else tensor.device
                weights[key] = made_up(first_name, tensor, device if is_assigned else "cpu")
    return weights


def _saved_tensors(module: Any) -> dict[str, Any]:
    is_lazy = sys.modules["torch"].nn.parameter.is_lazy
    saved = {**module._parameters, **module._buffers}
    return {
        name: one
        for name, one in saved.items()
        if one is not None and not is_lazy(one) and name not in module._non_persistent_buffers_set
        if one.is_meta or is_learned(name, one)
    }


def _is_own(value: Any, tensor: Any) -> bool:
    return hasattr(value, "data_ptr") and value.data_ptr() == tensor.data_ptr()
