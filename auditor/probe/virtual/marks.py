"""Reads and sets the marks that put a tensor on a virtual GPU, and says where a thread's new tensors go."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal

import torch

from .driver import Driver
from .meters import Block, Use

CPU = torch.device("cpu")
Target = Use | Literal["host"]

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_storage_of = torch._C.TensorBase.untyped_storage
_real_device_of_storage = torch._C.StorageBase.device.__get__
_SPARSE_PARTS = {
    torch.sparse_coo: ("_values", "_indices"),
    torch.sparse_csr: ("values", "crow_indices", "col_indices"),
    torch.sparse_bsr: ("values", "crow_indices", "col_indices"),
    torch.sparse_csc: ("values", "ccol_indices", "row_indices"),
    torch.sparse_bsc: ("values", "ccol_indices", "row_indices"),
}
torch.UntypedStorage._virtual_block = None
torch.UntypedStorage._virtual_pinned = False
# On real GPUs it might be elsewhere than its mark says, so it is never held against the job.
torch.UntypedStorage._virtual_doubted = False


class _PerThread(threading.local):
    # Where the call in progress was told to put its result.
    target: Target | None = None
    # The arguments of the call in progress. Native code takes them for CPU tensors, so what it makes beside them
    # asks for the CPU, and belongs where they are.
    beside: Iterable[Any] = ()
    # Whether one of torch's functions is in progress. Otherwise an operator comes from other native code.
    in_function = False
    # What the job called, when a move between devices is only a part of that.
    call: str | None = None
    # Whether tensors show their real device.
    bare = False


thread = _PerThread()


@contextmanager
def scoped(name: str, value: object) -> Iterator[None]:
    """Sets one of `thread`'s attributes for a while."""
    before = getattr(thread, name)
    setattr(thread, name, value)
    try:
        yield
    finally:
        setattr(thread, name, before)


@cache
def cuda_device(index: int) -> Any:
    return torch.device("cuda", index)


def as_device(value: Any) -> Any:
    """What torch would make of a `device` argument on a machine with CUDA. Anything else comes back as it is."""
    if isinstance(value, str):
        return torch.device(value)
    is_index = hasattr(value, "__index__") and not isinstance(value, (bool, torch.Tensor))
    return torch.device("cuda", value) if is_index else value


def is_cuda(device: Any) -> bool:
    return isinstance(device, torch.device) and device.type == "cuda"


def target_on(driver: Driver, device: Any, call: str) -> Target:
    if not is_cuda(device):
        return "host"
    # Only a tensor hands out this very object. What merely follows a tensor is no new way to reach its GPU.
    if device.index is not None and device is cuda_device(device.index) and driver.has_context(device.index):
        return Use(None, device.index, driver.meter(device.index))
    return driver.use(device.index, call)


def storages_of(tensor: Any) -> list[Any]:
    """Torch functions must be disabled. The first one says where the tensor is."""
    if type(tensor) not in _PLAIN and hasattr(tensor, "__tensor_flatten__"):
        # FSDP2 frees and replaces a DTensor's shard, and its flattening costs far more than this.
        names = ["_local_tensor"] if hasattr(tensor, "_local_tensor") else tensor.__tensor_flatten__()[0]
        parts = [getattr(tensor, name) for name in names]
        return [storage for part in parts if isinstance(part, torch.Tensor) for storage in storages_of(part)]
    try:
        return [_storage_of(tensor)]
    except (RuntimeError, ValueError):
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return storages_of(torch._C._functorch.get_unwrapped(tensor))
        with torch._C._DisableTorchDispatch(), torch.no_grad():
            return [_storage_of(getattr(tensor, part)()) for part in _SPARSE_PARTS.get(tensor.layout, ())]


def block_of(tensor: Any) -> Block | None:
    with torch._C.DisableTorchFunction():
        storages = storages_of(tensor)
    return storages[0]._virtual_block if storages else None


def known_device(tensor: Any) -> Any:
    """Where the tensor would be on real GPUs. None if that is in doubt, or if it has no memory."""
    with torch._C.DisableTorchFunction():
        storage = next(iter(storages_of(tensor)), None)
    if storage is None or storage._virtual_doubted or _real_device_of_storage(storage) != CPU:
        return None
    return cuda_device(storage._virtual_block.index) if storage._virtual_block else CPU


def doubt(values: Iterable[Any], unless_views_of: Iterable[Any] = ()) -> None:
    with torch._C.DisableTorchFunction():
        spared = [storage for tensor in tensors_in(unless_views_of) for storage in storages_of(tensor)]
        for storage in (storage for tensor in tensors_in(values) for storage in storages_of(tensor)):
            if not any(storage is each for each in spared):
                storage._virtual_doubted = True


def tensors_in(values: Iterable[Any]) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)) and value and not isinstance(value[0], int):
            found += tensors_in(value)
    return found


def mapped(function: Callable[[Any], Any], value: Any, kind: type = torch.Tensor) -> Any:
    """`value` with each instance of `kind` replaced, in the order of `tensors_in`."""
    if isinstance(value, kind):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)(mapped(function, each, kind) for each in value)
    return {name: mapped(function, each, kind) for name, each in value.items()} if type(value) is dict else value


def first_block(values: Iterable[Any]) -> Block | None:
    return next(filter(None, map(block_of, tensors_in(values))), None)


def mark(storage: Any, beside: Use | Block) -> None:
    """A meta storage stays as it is: DTensor works out its shapes on those."""
    if storage._virtual_block is None and _real_device_of_storage(storage) == CPU:
        storage._virtual_block = Block(beside, storage.nbytes())
