"""Made-up checkpoints in `torch.distributed.checkpoint` and FSDP."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ...state import Probe
from ...tracing.patching import call_edited, wrap
from .._missing import JOB, is_absent, resolve, shown
from .._needs import has_fallback
from .._values import made_up, unsharded
from .content import Checkpoint, is_learned, weight_named
from .files import DETAIL, claim_folder
from .loading import is_made_up

_PACKAGE = "torch.distributed.checkpoint"


def install(probe: Probe) -> None:
    def patch_setters(module: Any) -> None:
        for name in ("set_model_state_dict", "set_state_dict"):
            wrap(
                module,
                name,
                lambda real, /, *args, **options: call_edited(real, partial(_fill_in, module), args, options),
            )
        wrap(module, "_load_optim_state_dict", _load_optimizers)

    probe.imports.after(f"{_PACKAGE}.state_dict", patch_setters)
    probe.imports.after(f"{_PACKAGE}.state_dict_loader", partial(wrap, name="_load_state_dict", replacement=_read))
    probe.imports.after(
        "torch.distributed.fsdp.fully_sharded_data_parallel",
        lambda module: wrap(module.FullyShardedDataParallel, "_optim_state_dict_to_load_impl", _shard_optimizer_state),
    )


def _fill_in(module: Any, call: dict[str, Any]) -> None:
    """The setter then shards or broadcasts the weights as it would real ones."""
    options = call["options"] or module.StateDictOptions()
    is_receiver = options.broadcast_from_rank0 and sys.modules["torch"].distributed.get_rank() != 0
    if is_receiver or not is_made_up(call["model_state_dict"]):
        return
    torch, state = sys.modules["torch"], module.get_model_state_dict(call["model"])
    for name, own in state.items():
        if torch.is_tensor(own):
            like = unsharded(own) if options.full_state_dict else own
            is_kept = (
                not own.is_meta and not hasattr(own, "device_mesh") and not is_learned(str(name), weight_named(name))
            )
            state[name] = own if is_kept else made_up(name, like)
    call["model_state_dict"], Checkpoint.awaited_in = state, None


def _load_optimizers(load: Callable[..., Any], /, model: Any, optimizers: Any, state_dict: Any, *args: Any) -> None:
    if not isinstance(state_dict, Checkpoint):
        load(model, optimizers, state_dict, *args)


def _shard_optimizer_state(shard: Callable[..., Any], /, optim_state_dict: Any, *args: Any, **options: Any) -> Any:
    return optim_state_dict if isinstance(optim_state_dict, Checkpoint) else shard(optim_state_dict, *args, **options)


def _read(read: Callable[..., Any], /, state_dict: Any, storage_reader: Any, *args: Any, **options: Any) -> None:
    folder = str(getattr(storage_reader, "path", "://"))
    is_needed = "://" not in folder and is_absent(resolve(folder)) and not has_fallback(JOB.probe.files)
    if not is_needed or not claim_folder(resolve(folder)):
        read(state_dict, storage_reader, *args, **options)
    else:
        JOB.probe.stood_in("checkpoint", shown(os.path.normpath(folder)), DETAIL)
        _overwrite_weights(state_dict)


def _overwrite_weights(state: Mapping[Any, Any]) -> None:
    """An optimizer's state and the counters stay as they are."""
    for name, value in state.items():
        if isinstance(value, Mapping):
            _overwrite_weights(value)
        elif hasattr(value, "shape") and is_learned(str(name), weight_named(name)):
            shards = [shard.tensor for shard in value.local_shards()] if hasattr(value, "local_shards") else [value]
            for shard in shards:
                shard.detach().copy_(made_up(name, shard))
