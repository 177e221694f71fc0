"""DeepSpeed's native Adam kernels, written with torch's operators so that nothing is compiled. Others are refused."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from ..tracing.patching import wrap
from .driver import Driver
from .marks import scoped


def install(driver: Driver) -> None:
    builder: Any = sys.modules["deepspeed.ops.op_builder.builder"]
    kernels = {"fused_adam": SimpleNamespace(multi_tensor_adam=_multi_tensor_adam), "cpu_adam": _CpuAdam()}

    def load(real: Callable[..., Any], op: Any, /, *args: Any, **kwargs: Any) -> Any:
        return kernels.get(op.name) or driver.refuse(f"{type(op).__name__}.load", "it is a native DeepSpeed extension")

    wrap(builder.OpBuilder, "load", load)
    # Asking which extensions could be built must not need the CUDA toolkit.
    builder.installed_cuda_version = lambda *args: tuple(int(part) for part in torch.version.cuda.split(".")[:2])


def _adam(
    tensors: Sequence[Any], step: int, lr: float, betas: Sequence[float], eps: float, decay: float, modes: Sequence[Any]
) -> None:
    decoupled, corrects_bias = modes
    first, second = (1 - beta**step if corrects_bias else 1 for beta in betas)
    # A fused kernel needs no room for what it works out on the way.
    with scoped("target", "host"), torch.no_grad():
        gradient, weight, mean, square = (tensor.float() for tensor in tensors)
        if not decoupled:
            gradient = gradient + decay * weight
        mean = mean.lerp(gradient, 1 - betas[0])
        square = square.lerp(gradient.square(), 1 - betas[1])
        update = mean / first / ((square / second).sqrt() + eps) + (decay * weight if decoupled else 0)
        for tensor, value in zip(tensors[1:], (weight - lr * update, mean, square), strict=True):
            tensor.data.copy_(value)


def _multi_tensor_adam(chunk_size: int, overflow: Any, lists: Sequence[Sequence[Any]], *settings: Any) -> None:
    lr, beta1, beta2, eps, step, decoupled, corrects_bias, decay = settings
    for tensors in zip(*lists, strict=True):
        _adam(tensors, step, lr, (beta1, beta2), eps, decay, (decoupled, corrects_bias))


class _CpuAdam:
    def __init__(self) -> None:
        self._decoupled: dict[int, bool] = {}

    def create_adam(self, number: int, *settings: Any) -> None:
        self._decoupled[number] = settings[5]

    def destroy_adam(self, number: int) -> None:
        self._decoupled.pop(number, None)

    def adam_update(self, number: int, *settings: Any) -> None:
        step, lr, beta1, beta2, eps, decay, corrects_bias, weight, gradient, mean, square = settings
        modes = self._decoupled[number], corrects_bias
        _adam((gradient, weight, mean, square), step, lr, (beta1, beta2), eps, decay, modes)

    def adam_copy_supported(self) -> bool:
        return False

    def adam_grad_scale_supported(self) -> bool:
        return False
