"""Keeps the content of large tensors out of what the job saves, and out of RAM when it loads."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Callable
from typing import Any

import torch

from ..tracing.patching import wrap
from ..virtual.driver import Driver
from ..virtual.marks import storages_of
from .ledger import LEDGER
from .storages import is_hollow


class _UnreadWeights(dict[str, Any]):
    """What a model would have downloaded. Loading it changes nothing."""


def install(driver: Driver) -> None:
    after = driver.probe.imports.after
    wrap(torch.Tensor, "__reduce_ex__", _pickle_shape_only)
    wrap(torch.serialization, "load", _load_mapped)
    torch.load = torch.serialization.load
    if not driver.probe.orders.stand_ins:
        wrap(torch.hub, "load_state_dict_from_url", lambda load, /, *args, **kwargs: _UnreadWeights())
        wrap(torch.nn.Module, "load_state_dict", _load_into)
    after("safetensors.torch", _patch_safetensors)
    after("torch.distributed.fsdp.fully_sharded_data_parallel", _skip_optimizer_gathering)
    after(
        "torch.distributed.checkpoint.state_dict_saver",
        lambda saver: wrap(saver, "_save_state_dict", lambda save, /, *args, **kwargs: None),
    )


def _patch_safetensors(module: Any) -> None:
    left_out: dict[str, dict[str, tuple[Any, Any]]] = {}

    def save_file(
        save: Callable[..., Any], /, tensors: dict[str, Any], filename: Any, *args: Any, **kwargs: Any
    ) -> Any:
        large = {name: (each.shape, each.dtype) for name, each in tensors.items() if _holds_nothing(each)}
        left_out[os.path.abspath(filename)] = large
        return _save_small(save, tensors, filename, *args, **kwargs)

    def load_file(load: Callable[..., Any], /, filename: Any, device: Any = "cpu", **kwargs: Any) -> Any:
        large = left_out.get(os.path.abspath(filename), {}).items()
        hollow = {name: torch.empty(shape, dtype=dtype, device=device) for name, (shape, dtype) in large}
        return load(filename, device, **kwargs) | hollow

    wrap(module, "save", _save_small)
    wrap(module, "save_file", save_file)
    wrap(module, "load_file", load_file)


def _skip_optimizer_gathering(fsdp: Any) -> None:
    """Each rank holds the state of other parameters, so one rank cannot stand for them all."""

    def gather_nothing(*args: Any, **kwargs: Any) -> dict[str, Any]:
        LEDGER.doubt("What FSDP gathers to save the optimizer's state is not counted.")
        return {"state": {}, "param_groups": []}

    fsdp.FullyShardedDataParallel._optim_state_dict_impl = staticmethod(gather_nothing)


def _holds_nothing(tensor: Any) -> bool:
    with torch._C.DisableTorchFunction():
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
        return is_plain and not tensor.is_meta and bool(storages_of(tensor)) and is_hollow(tensor)


def _pickle_shape_only(reduce: Callable[..., Any], tensor: Any, protocol: int) -> Any:
    return reduce(torch.empty_like(tensor, device="meta") if _holds_nothing(tensor) else tensor, protocol)


def _save_small(save: Callable[..., Any], /, tensors: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
    return save({name: tensor for name, tensor in tensors.items() if not _holds_nothing(tensor)}, *args, **kwargs)


def _load_mapped(load: Callable[..., Any], /, f: Any, *args: Any, **kwargs: Any) -> Any:
    """A mapped file is read only where a small tensor is. Lightning hands over a file that it has opened."""
    path = f if isinstance(f, (str, os.PathLike)) else getattr(f, "path", getattr(f, "name", None))
    if isinstance(path, (str, os.PathLike)) and zipfile.is_zipfile(path):
        return load(path, *args, **{**kwargs, "mmap": True})
    return load(f, *args, **kwargs)


def _load_into(load: Callable[..., Any], module: Any, /, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(state_dict, _UnreadWeights):
        return torch.nn.modules.module._IncompatibleKeys([], [])
    return load(module, state_dict, *args, **kwargs)
