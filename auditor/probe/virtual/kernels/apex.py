"""Apex's fused optimizers and norms, as torch's own."""

from __future__ import annotations

from typing import Any

import torch

from . import refuse_options, stand_in

__all__ = ["FusedAdam", "FusedLayerNorm", "FusedRMSNorm", "FusedSGD", "MixedFusedLayerNorm", "MixedFusedRMSNorm"]


class FusedAdam(torch.optim.AdamW):  # type: ignore[misc]
    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        adam_w_mode: bool = True,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        set_grad_none: bool = True,
        capturable: bool = False,
        master_weights: bool = False,
    ) -> None:
        refuse_options("apex.optimizers.FusedAdam", bias_correction=not bias_correction, master_weights=master_weights)
        stand_in("apex.optimizers.FusedAdam", "torch's own Adam")
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, capturable=capturable)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = adam_w_mode


class FusedSGD(torch.optim.SGD):  # type: ignore[misc]
    def __init__(
        self,
        *args: Any,
        wd_after_momentum: bool = False,
        materialize_master_grads: bool = True,
        set_grad_none: bool = False,
        **kwargs: Any,
    ) -> None:
        refuse_options("apex.optimizers.FusedSGD", wd_after_momentum=wd_after_momentum)
        stand_in("apex.optimizers.FusedSGD", "torch's own SGD")
        super().__init__(*args, **kwargs)


class _Norm:
    def __init__(
        self, normalized_shape: Any, eps: float = 1e-5, elementwise_affine: bool = True, memory_efficient: bool = False
    ) -> None:
        stand_in("apex.normalization", "torch's own norms")
        super().__init__(normalized_shape, eps, elementwise_affine)  # type: ignore[call-arg]


class FusedLayerNorm(_Norm, torch.nn.LayerNorm):  # type: ignore[misc]
    pass


class FusedRMSNorm(_Norm, torch.nn.RMSNorm):  # type: ignore[misc]
    pass


class _Mixed:
    """It takes any precision, and gives that of its weight."""

    weight: Any

    def forward(self, input: Any) -> Any:
        return super().forward(input.to(self.weight.dtype))  # type: ignore[misc]


class MixedFusedLayerNorm(_Mixed, FusedLayerNorm):
    pass


class MixedFusedRMSNorm(_Mixed, FusedRMSNorm):
    pass
