"""The five operators behind `SyncBatchNorm`, which torch implements for CUDA only. Channels are dimension 1."""

from __future__ import annotations

from typing import Any

import torch

from .driver import Driver

# Registrations last as long as their library object.
_libraries: list[Any] = []


def install(driver: Driver) -> None:
    library = torch.library.Library("aten", "IMPL")
    for name, kernel in (
        ("batch_norm_stats", _statistics),
        ("batch_norm_gather_stats_with_counts", _combine),
        ("batch_norm_elemt", _normalise),
        ("batch_norm_backward_reduce", _reduce_gradient),
        ("batch_norm_backward_elemt", _input_gradient),
    ):
        # An estimate asks for their shapes.
        for key in ("CPU", "Meta"):
            if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key):
                library.impl(name, kernel, key)
    _libraries.append(library)


def _other_dimensions(batch: Any) -> list[int]:
    return [0, *range(2, batch.dim())]


def _spread(per_channel: Any, batch: Any) -> Any:
    return per_channel.reshape(-1, *[1] * (batch.dim() - 2))


def _statistics(batch: Any, eps: float) -> tuple[Any, Any]:
    # The CPU's `var_mean` is several times slower than two passes.
    batch, others = batch.float(), _other_dimensions(batch)
    mean = batch.mean(others)
    variance = (batch - _spread(mean, batch)).square_().mean(others)
    return mean, (variance + eps).rsqrt()


def _combine(
    batch: Any, means: Any, invstds: Any, running_mean: Any, running_var: Any, momentum: float, eps: float, counts: Any
) -> tuple[Any, Any]:
    total = counts.sum()
    shares = (counts / total).unsqueeze(1)
    mean = (shares * means).sum(0)
    variance = (shares * (invstds.pow(-2) - eps + (means - mean).square())).sum(0)
    if running_mean is not None:
        running_mean.lerp_(mean.to(running_mean.dtype), momentum)
        running_var.lerp_((variance * total / (total - 1)).to(running_var.dtype), momentum)
    return mean, (variance + eps).rsqrt()


def _normalise(batch: Any, weight: Any, bias: Any, mean: Any, invstd: Any, eps: float) -> Any:
    result = (batch - _spread(mean, batch)) * _spread(invstd if weight is None else invstd * weight, batch)
    return (result if bias is None else result + _spread(bias, batch)).to(batch.dtype)


def _reduce_gradient(gradient: Any, batch: Any, mean: Any, invstd: Any, weight: Any, *wanted: bool) -> tuple[Any, ...]:
    plain = gradient.float().sum(_other_dimensions(batch))
    centred = (gradient * (batch - _spread(mean, batch))).sum(_other_dimensions(batch))
    dtype = mean.dtype if weight is None else weight.dtype
    return plain, centred, (centred * invstd).to(dtype), plain.to(dtype, copy=True)


def _input_gradient(
    gradient: Any, batch: Any, mean: Any, invstd: Any, weight: Any, plain: Any, centred: Any, counts: Any
) -> Any:
    total = counts.sum()
    along_variance = (batch - _spread(mean, batch)) * _spread(invstd.square() * centred / total, batch)
    scale = _spread(invstd if weight is None else invstd * weight, batch)
    return ((gradient - _spread(plain / total, batch) - along_variance) * scale).to(batch.dtype)
