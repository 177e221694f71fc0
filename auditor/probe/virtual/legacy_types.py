"""`torch.cuda.FloatTensor` and its like: as constructors, in `Tensor.type`, and as the default type."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..tracing.patching import wrap
from .driver import Driver
from .marks import CPU, as_device, scoped
from .moves import move
from .tensors import index_of, replace_method

_KINDS = ("Float", "Double", "Half", "BFloat16", "Byte", "Char", "Short", "Int", "Long", "Bool")
_native_type = torch._C.TensorBase.type


class _CudaType(type):
    on_cpu: Any
    dtype: Any

    def __call__(cls, *args: Any, device: Any = "cuda") -> Any:
        with scoped("call", f"torch.cuda.{cls.__name__}"):
            data = [each.cpu() if isinstance(each, torch.Tensor) else each for each in args]
            return cls.on_cpu(*data).to(as_device("cuda" if device is None else device))

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.is_cuda and value.dtype == cls.dtype


def install(driver: Driver) -> None:
    for name in (f"{kind}Tensor" for kind in _KINDS):
        on_cpu = getattr(torch, name)
        facts = {"on_cpu": on_cpu, "dtype": on_cpu.dtype, "layout": torch.strided, "is_cuda": True, "is_sparse": False}
        setattr(torch.cuda, name, _CudaType(name, (), {"__module__": "torch.cuda", **facts}))
    replace_method("type", partial(_type, driver))
    wrap(torch._C, "_set_default_tensor_type", _set_default_type)


def _type(driver: Driver, tensor: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    on_gpu = index_of(tensor) is not None
    if dtype is None:
        name = _native_type(tensor)
        return name.replace("torch.", "torch.cuda.", 1) if on_gpu else name
    if isinstance(dtype, torch.dtype):
        return _native_type(tensor, dtype, *args, **kwargs)
    if isinstance(dtype, str) and dtype.startswith("torch.cuda."):
        dtype = getattr(torch.cuda, dtype.removeprefix("torch.cuda."))
    if isinstance(dtype, _CudaType):
        return move(driver, tensor, tensor.device if on_gpu else torch.device("cuda"), "Tensor.type", dtype=dtype.dtype)
    return _native_type(move(driver, tensor, CPU, "Tensor.type"), dtype, *args, **kwargs)


def _set_default_type(set_type: Callable[[Any], None], kind: Any) -> None:
    on_gpu = isinstance(kind, _CudaType)
    set_type(kind.on_cpu if on_gpu else kind)
    torch.set_default_device("cuda" if on_gpu else None)
    # `torch.Tensor(...)` then makes GPU tensors too, and nothing here can mark those.
    torch.UntypedStorage._virtual_doubted = on_gpu
