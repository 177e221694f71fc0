"""Makes a marked tensor say that it is on its GPU."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
from typing import Any

import torch
from torch.overrides import handle_torch_function

from ..tracing.patching import wrap
from .driver import Driver
from .marks import CPU, as_device, block_of, cuda_device, is_cuda, thread

_Native = torch._C.TensorBase


def index_of(tensor: Any) -> int | None:
    """The GPU that the job takes a tensor to be on."""
    block = None if thread.bare else block_of(tensor)
    return block.index if block else None


def install(driver: Driver) -> None:
    _answer("device", cuda_device)
    _answer("is_cuda", lambda index: True)
    _answer("is_cpu", lambda index: False)
    replace_method("get_device", _get_device)
    replace_method("record_stream", lambda tensor, stream: None)
    wrap(torch._C, "_group_tensors_by_device_and_dtype", _group_by_device)
    torch.Tensor._make_wrapper_subclass = staticmethod(_make_wrapper)


def _answer(name: str, on_gpu: Callable[[int], Any]) -> None:
    native = getattr(_Native, name).__get__

    def read(tensor: Any) -> Any:
        index = index_of(tensor)
        with torch._C.DisableTorchFunction():
            return native(tensor) if index is None else on_gpu(index)

    setattr(torch.Tensor, name, property(read))


def replace_method(name: str, body: Callable[..., Any]) -> None:
    def method(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        overrides = type(tensor).__torch_function__ is not torch._C._disabled_torch_function_impl
        if type(tensor) is not torch.Tensor and overrides and torch._C._is_torch_function_enabled():
            return handle_torch_function(method, (tensor,), tensor, *args, **kwargs)
        # A mode would look the native method up by its name, and find this one again.
        with torch._C.DisableTorchFunction():
            return body(tensor, *args, **kwargs)

    method.__name__ = method.__qualname__ = name
    # A lazy module's parameters allow only the methods in this list.
    allowed = torch.nn.parameter.UninitializedTensorMixin._allowed_methods
    allowed += [method] * (getattr(torch.Tensor, name) in allowed)
    setattr(torch.Tensor, name, method)


def _get_device(tensor: Any) -> int:
    index = index_of(tensor)
    return -1 if index is None else index


def _group_by_device(group: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
    """The optimizers and gradient clipping take their devices from its keys."""
    groups = {}
    for (device, dtype), (lists, indices) in group(*args, **kwargs).items():
        gpus = [block and block.index for block in map(block_of, lists[0])]
        for gpu in dict.fromkeys(gpus):
            *parts, its_indices = (list(compress(each, (one == gpu for one in gpus))) for each in (*lists, indices))
            groups[device if gpu is None else cuda_device(gpu), dtype] = parts, its_indices
    return groups


def _make_wrapper(*args: Any, **kwargs: Any) -> Any:
    """A wrapper that really claimed a GPU would send autograd to CUDA. Its inner tensors say where it is."""
    if is_cuda(as_device(kwargs.get("device"))):
        kwargs["device"] = CPU
    return _Native._make_wrapper_subclass(*args, **kwargs)
