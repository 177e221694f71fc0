"""The norms, the gate and the loss that come with flash-attn."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from . import refuse_options, stands_in

__all__ = ["CrossEntropyLoss", "RMSNorm", "cross_entropy_loss", "layer_norm_fn", "rms_norm", "rms_norm_fn", "swiglu"]


@stands_in("flash_attn.ops.layer_norm", "torch's own norms")
def layer_norm_fn(
    x: Any,
    weight: Any,
    bias: Any,
    residual: Any = None,
    *,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    zero_centered_weight: bool = False,
    is_rms_norm: bool = False,
    out_dtype: Any = None,
    **others: Any,
) -> Any:
    refuse_options("flash_attn.ops.layer_norm", **others)
    total = F.dropout(x.float(), dropout_p) + (0 if residual is None else residual)
    normalised = (F.rms_norm if is_rms_norm else F.layer_norm)(total, x.shape[-1:], eps=eps)
    output = (normalised * (weight + int(zero_centered_weight)) + (0 if bias is None else bias)).to(
        out_dtype or x.dtype
    )
    kept_as = residual.dtype if residual is not None else torch.float32 if residual_in_fp32 else x.dtype
    return (output, total.to(kept_as)) if prenorm else output


rms_norm_fn = partial(layer_norm_fn, is_rms_norm=True)


def rms_norm(x: Any, weight: Any, epsilon: float) -> Any:
    return rms_norm_fn(x, weight, None, eps=epsilon)


class RMSNorm(torch.nn.Module):  # type: ignore[misc]
    def __init__(
        self, hidden_size: int, eps: float = 1e-5, dropout_p: float = 0.0, zero_centered_weight: bool = False, **to: Any
    ) -> None:
        super().__init__()
        self.eps, self.dropout_p, self.zero_centered_weight = eps, dropout_p, zero_centered_weight
        self.weight = torch.nn.Parameter(torch.empty(hidden_size, **to))
        self.register_parameter("bias", None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.constant_(self.weight, 0 if self.zero_centered_weight else 1)

    def forward(self, x: Any, residual: Any = None, **options: Any) -> Any:
        options |= {"dropout_p": self.dropout_p * self.training, "zero_centered_weight": self.zero_centered_weight}
        return rms_norm_fn(x, self.weight, None, residual, eps=self.eps, **options)


@stands_in("flash_attn.ops.activations", "the same gate in plain torch")
def swiglu(x: Any, y: Any) -> Any:
    return F.silu(x) * y


@stands_in("flash_attn.losses.cross_entropy", "torch's own cross-entropy")
def cross_entropy_loss(
    logits: Any,
    labels: Any,
    precomputed_lse: Any = None,
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    lse_square_scale: float = 0.0,
    ignore_index: int = -100,
    inplace_backward: bool = False,
    process_group: Any = None,
) -> tuple[Any, Any]:
    refuse_options("flash_attn.losses.cross_entropy", process_group=process_group)
    logits = logits.float() * logit_scale
    losses = F.cross_entropy(
        logits, labels, ignore_index=ignore_index, reduction="none", label_smoothing=label_smoothing
    )
    z_losses = lse_square_scale * logits.logsumexp(-1).square() * (labels != ignore_index)
    return losses + z_losses, z_losses.detach()


class CrossEntropyLoss(torch.nn.Module):  # type: ignore[misc]
    def __init__(
        self, ignore_index: int = -100, reduction: str = "mean", *, return_z_loss: bool = False, **options: Any
    ) -> None:
        super().__init__()
        self.ignore_index, self.reduction, self.return_z_loss = ignore_index, reduction, return_z_loss
        self._options = options

    def forward(self, input: Any, target: Any, precomputed_lse: Any = None) -> Any:
        losses = cross_entropy_loss(input, target, ignore_index=self.ignore_index, **self._options)
        if self.reduction != "none":
            count = (target != self.ignore_index).sum() if self.reduction == "mean" else 1
            losses = tuple(each.sum() / count for each in losses)
        return losses if self.return_z_loss else losses[0]
