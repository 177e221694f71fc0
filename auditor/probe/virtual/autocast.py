"""Runs CUDA's autocast as the CPU's, while the job still reads each device's setting as it made it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..patching import wrap
from .driver import Driver
from .marks import first_block

# CUDA's autocast runs these in fp32, and the CPU's leaves them alone.
_FP32_ON_CUDA = (
    "layer_norm group_norm softmax.int log_softmax.int exp expm1 log log2 log10 log1p rsqrt reciprocal softplus "
    "pow.Tensor_Scalar cumsum logsumexp cosine_similarity"
)
_is_enabled, _get_dtype = torch.is_autocast_enabled, torch.get_autocast_dtype
_set_enabled, _set_dtype = torch.set_autocast_enabled, torch.set_autocast_dtype
# Registrations last as long as their library object.
_libraries: list[Any] = []


class _CpuSetting(threading.local):
    enabled = False
    dtype = torch.bfloat16


_cpu = _CpuSetting()


def install(driver: Driver) -> None:
    for field in ("enabled", "dtype"):
        wrap(torch, f"set_autocast_{field}", partial(_write, field))
        wrap(torch, f"set_autocast_cpu_{field}", partial(_write_for_cpu, field))
    wrap(torch, "set_autocast_gpu_dtype", partial(_write, "dtype"))
    for field, name in (("enabled", "is_autocast_{}enabled"), ("dtype", "get_autocast_{}dtype")):
        wrap(torch, name.format(""), partial(_read, field))
        wrap(torch, name.format("cpu_"), partial(_read_for_cpu, field))
    library = torch.library.Library("aten", "IMPL")
    for name in _FP32_ON_CUDA.split():
        if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "AutocastCPU"):
            library.impl(name, partial(_in_fp32, name), "AutocastCPU")
    _libraries.append(library)


def _write(field: str, write: Callable[..., None], *args: Any) -> None:
    write(*args)
    if args[0] == "cpu":
        setattr(_cpu, field, args[1])
    on_gpu = _is_enabled("cuda")
    _set_enabled("cpu", on_gpu or _cpu.enabled)
    _set_dtype("cpu", _get_dtype("cuda") if on_gpu else _cpu.dtype)


def _write_for_cpu(field: str, deprecated: object, value: Any) -> None:
    getattr(torch, f"set_autocast_{field}")("cpu", value)


def _read(field: str, read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return getattr(_cpu, field) if "cpu" in (*args, *kwargs.values()) else read(*args, **kwargs)


def _read_for_cpu(field: str, deprecated: object) -> Any:
    return getattr(_cpu, field)


def _in_fp32(name: str, /, *args: Any, **kwargs: Any) -> Any:
    def widened(value: Any) -> Any:
        is_half = isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)
        return value.float() if is_half else value

    packet, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
    as_cuda_would = _is_enabled("cuda") and first_block(args[:1])
    with torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
        return operator(*map(widened, args) if as_cuda_would else args, **kwargs)
