"""Sends a GPU tensor to another process through shared memory. As with CUDA's IPC, the receiver opens a context."""

from __future__ import annotations

from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions

from .driver import Driver
from .marks import block_of, mark, scoped, storages_of

_drivers: list[Driver] = []


def install(driver: Driver) -> None:
    _drivers.append(driver)
    for kind in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(kind, _send_tensor)
    ForkingPickler.register(torch.UntypedStorage, _send_storage)


def _send_tensor(tensor: Any) -> Any:
    with scoped("bare", True):
        rebuild, parts = reductions.reduce_tensor(tensor)
    block = block_of(tensor)
    return (_receive, (block.index, rebuild, parts)) if block else (rebuild, parts)


def _send_storage(storage: Any) -> Any:
    with scoped("bare", True):
        return reductions.reduce_storage(storage)


def _receive(index: int, rebuild: Callable[..., Any], parts: tuple[Any, ...]) -> Any:
    use = _drivers[0].use(index, "torch.multiprocessing")
    tensor = rebuild(*parts)
    with torch._C.DisableTorchFunction():
        for storage in storages_of(tensor):
            mark(storage, use)
    return tensor
