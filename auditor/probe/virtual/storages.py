"""Storages on virtual GPUs. With these, torch's own saving, loading and copying keep each tensor's device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..tracing.patching import wrap
from .driver import Driver
from .marks import as_device, cuda_device, is_cuda, mark, scoped, thread

_Native = torch._C.StorageBase
# They hear of each storage that the job resizes, and of its new size.
RESIZE_LISTENERS: list[Callable[[Any, int], None]] = []


def install(driver: Driver) -> None:
    def construct(kind: type, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        if not is_cuda(device := as_device(device)):
            return _Native.__new__(kind, *args, device=device, **kwargs)
        use = driver.use(device.index, thread.call or "torch.UntypedStorage")
        storage = _Native.__new__(kind, *args, **kwargs)
        mark(storage, use)
        return storage

    def load(real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with scoped("call", "torch.load"):
            return real(*args, **kwargs)

    storage = torch.UntypedStorage
    storage.__new__ = staticmethod(construct)
    storage.device = property(_device_of)
    # FSDP frees and gathers its parameters this way, with no operator.
    wrap(storage, "resize_", _resize)
    wrap(torch.serialization, "default_restore_location", load)


def _device_of(storage: Any) -> Any:
    block = None if thread.bare else storage._virtual_block
    return cuda_device(block.index) if block else _Native.device.__get__(storage)


def _resize(resize: Callable[..., Any], storage: Any, size: int) -> Any:
    result = resize(storage, size)
    if block := storage._virtual_block:
        block.resize(size)
    for listener in RESIZE_LISTENERS:
        listener(storage, size)
    return result
