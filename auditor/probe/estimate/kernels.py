"""Operators that torch decomposes on the CPU, and for which CUDA has one kernel that keeps less for backward."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..virtual.driver import Driver
from ..virtual.marks import first_block
from .ledger import LEDGER
from .skipping import AS_ON_CUDA, decomposed

aten = torch.ops.aten
# Registrations last as long as their library object.
_library = torch.library.Library("aten", "IMPL")


def correct(operator: Any, on_cuda: Callable[..., Any]) -> None:
    """For tensors on a GPU `on_cuda` is tried first, and gives None where CUDA decomposes as the CPU does."""

    def run(*args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            result = on_cuda(*args, **kwargs) if first_block(args[:1]) else None
            return decomposed(operator, *args, **kwargs) if result is None else result

    _library.impl(operator, run, "AutogradCPU")
    AS_ON_CUDA[operator] = run


def install(driver: Driver) -> None:
    correct(aten.dropout.default, _dropout)
    correct(aten.softmax.int, partial(_softmax, aten._softmax.default))
    correct(aten.log_softmax.int, partial(_softmax, aten._log_softmax.default))
    if hasattr(aten, "_fused_rms_norm_backward"):
        correct(aten.rms_norm.default, _rms_norm)
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        for overload in ("input", "data"):
            correct(getattr(getattr(aten, name), overload), _doubt_recurrence)


def _dropout(batch: Any, p: float, train: bool) -> Any:
    """The mask takes a byte for each element, where the CPU keeps noise of the input's type."""
    return aten.native_dropout(batch, p, train)[0] if train and 0 < p < 1 and batch.numel() else None


def _softmax(kernel: Any, scores: Any, dim: int, dtype: Any = None) -> Any:
    """From fp16 to fp32 it needs no copy of its input."""
    return kernel(scores, dim, True) if (scores.dtype, dtype) == (torch.float16, torch.float32) else None


def _rms_norm(batch: Any, normalized_shape: list[int], weight: Any = None, eps: float | None = None) -> Any:
    is_fused = type(batch) is torch.Tensor and (weight is None or weight.dtype == batch.dtype)
    return _FusedRmsNorm.apply(batch, weight, len(normalized_shape)) if is_fused else None


class _FusedRmsNorm(torch.autograd.Function):  # type: ignore[misc]
    """It keeps its input, and one number for each row."""

    @staticmethod
    def forward(context: Any, batch: Any, weight: Any, dimensions: int) -> Any:
        context.save_for_backward(batch, weight, batch.new_empty(batch.shape[:-dimensions], dtype=torch.float32))
        return batch.clone(memory_format=torch.contiguous_format)

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, Any, None]:
        _, weight, _ = context.saved_tensors
        return gradient.clone(), torch.zeros_like(weight) if context.needs_input_grad[1] else None, None


def _doubt_recurrence(*args: Any) -> None:
    LEDGER.doubt("Recurrent layers were counted step by step. cuDNN keeps one buffer of its own for them instead.")
