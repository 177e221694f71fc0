"""Liger's norms, gates, rotation and losses. Its other kernels are left to Triton's interpreter, which is slow."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F

from ..driver import Driver
from . import stand_in
from .rotary import rotated

# A call's arguments, under Liger's names. Older releases lack some.
Call = SimpleNamespace


def _rms_norm(call: Call) -> Any:
    normalised = F.rms_norm(call.X.float(), call.X.shape[-1:], eps=call.eps)
    return (normalised if call.W is None else normalised * (call.offset + call.W)).to(call.X.dtype)


def _layer_norm(call: Call) -> Any:
    return (F.layer_norm(call.X.float(), call.X.shape[-1:], eps=call.eps) * call.W + call.B).to(call.X.dtype)


def _swiglu(call: Call) -> Any:
    return F.silu(call.a * getattr(call, "gate_multiplier", 1)) * call.b * getattr(call, "down_multiplier", 1)


def _geglu(call: Call) -> Any:
    return F.gelu(call.a, approximate="tanh") * call.b


def _rope(call: Call) -> tuple[Any, ...]:
    width = getattr(call, "rotary_dim", None) or min(call.cos.size(-1), call.q.size(-1))
    cos, sin = (
        table.reshape(-1, 1, call.q.size(2), table.size(-1))[..., : width // 2] for table in (call.cos, call.sin)
    )
    return rotated(call.q, cos, sin), rotated(call.k, cos, sin)


def _cross_entropy(call: Call) -> Any:
    return _losses(
        call, call._input, getattr(call, "weight", None), getattr(call, "loss_dtype", None) or call._input.dtype
    )


def _linear_cross_entropy(call: Call) -> Any:
    return _losses(call, F.linear(call._input, call.weight, call.bias), getattr(call, "ce_weight", None), torch.float32)


def _losses(call: Call, logits: Any, class_weights: Any, dtype: Any) -> Any:
    """The loss, and then a result or None for each `return_` option that the release has."""
    logits, counted = logits.float(), call.target != call.ignore_index
    if call.softcap:
        logits = (logits / call.softcap).tanh() * call.softcap
    options = {"ignore_index": call.ignore_index, "label_smoothing": call.label_smoothing}
    losses = F.cross_entropy(logits, call.target, class_weights, reduction="none", **options)
    z_losses = call.lse_square_scale * logits.logsumexp(-1).square() * counted
    count, classes = counted.sum().clamp(min=1), call.target * counted
    if call.reduction == "mean":
        losses = losses / (count if class_weights is None else (class_weights[classes] * counted).sum())
        z_losses = z_losses / count
    if getattr(call, "use_token_scaling", False):
        likelihoods = logits.detach().softmax(-1).gather(1, classes[:, None])[:, 0]
        losses, z_losses = losses * likelihoods, z_losses * likelihoods
    predicted = logits.argmax(-1).masked_fill(~counted, -1)
    losses, hits = losses + z_losses, ((predicted == call.target) & counted).float()
    if call.reduction != "none":
        losses, z_losses, hits = losses.sum(), z_losses.sum(), hits.sum() / count
    extras = {"return_z_loss": z_losses.detach(), "return_token_accuracy": hits, "return_predicted_tokens": predicted}
    results = [result if getattr(call, name) else None for name, result in extras.items() if hasattr(call, name)]
    return (losses.to(dtype), *results) if results else losses.to(dtype)


# By their modules in `liger_kernel.ops`.
_EQUIVALENTS = {
    "rms_norm": ("LigerRMSNormFunction", _rms_norm),
    "layer_norm": ("LigerLayerNormFunction", _layer_norm),
    "swiglu": ("LigerSiLUMulFunction", _swiglu),
    "geglu": ("LigerGELUMulFunction", _geglu),
    "rope": ("LigerRopeFunction", _rope),
    "cross_entropy": ("LigerCrossEntropyFunction", _cross_entropy),
    "fused_linear_cross_entropy": ("LigerFusedLinearCrossEntropyFunction", _linear_cross_entropy),
}


def install(driver: Driver) -> None:
    for module, (name, plain) in _EQUIVALENTS.items():
        driver.probe.imports.after(f"liger_kernel.ops.{module}", partial(_replace, name, plain))


def _replace(name: str, plain: Callable[[Call], Any], module: Any) -> None:
    function = getattr(module, name)
    signature = inspect.signature(function.forward)

    def apply(*args: Any, **kwargs: Any) -> Any:
        stand_in("liger_kernel", "the same layers and losses in plain torch")
        bound = signature.bind(None, *args, **kwargs)
        bound.apply_defaults()
        return plain(Call(**bound.arguments))

    function.apply = staticmethod(apply)
