"""The native parts of `DistributedDataParallel` and `DataParallel`: gradient buckets, and copies between GPUs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import torch

from ..tracing.patching import provide, wrap
from .driver import Driver
from .marks import CPU, cuda_device, scoped


def install(driver: Driver) -> None:
    wrapper = torch.nn.parallel.DistributedDataParallel
    wrap(wrapper, "__init__", _construct)
    # The buckets are laid out again after the first backward pass.
    wrap(wrapper, "_pre_forward", _before_forward)
    provide(
        torch._C,
        _broadcast=lambda tensor, indices: [tensor.to(cuda_device(index)) for index in indices],
        _broadcast_coalesced=_broadcast_all,
        _scatter=_scatter,
        _gather=_gather,
    )
    # `DataParallel` then adds up its gradients with ordinary operators.
    provide(torch.cuda.nccl, is_available=lambda tensors: False)


def _construct(construct: Callable[..., None], wrapper: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    with scoped("beside", _a_parameter_of(module)):
        construct(wrapper, module, *args, **kwargs)


def _before_forward(prepare: Callable[..., Any], wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    with scoped("beside", _a_parameter_of(wrapper)):
        return prepare(wrapper, *args, **kwargs)


def _a_parameter_of(module: Any) -> list[Any]:
    return list(islice(module.parameters(), 1))


def _broadcast_all(tensors: Sequence[Any], indices: Sequence[int], buffer_size: int) -> list[list[Any]]:
    return [[tensor.to(cuda_device(index)) for tensor in tensors] for index in indices]


def _scatter(tensor: Any, indices: Sequence[int], sizes: Sequence[int] | None, dim: int, streams: object) -> list[Any]:
    chunks = tensor.chunk(len(indices), dim) if sizes is None else tensor.split(list(sizes), dim)
    return [chunk.to(cuda_device(index)) for chunk, index in zip(chunks, indices, strict=False)]


def _gather(tensors: Sequence[Any], dim: int, index: int | None) -> Any:
    device = torch.device("cuda") if index is None else CPU if index < 0 else cuda_device(index)
    return torch.cat([tensor.to(device) for tensor in tensors], dim)
