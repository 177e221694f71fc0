"""xFormers' attention. Tensors are (batch, length, heads, width), or have no heads."""

from __future__ import annotations

from typing import Any

import torch.nn.functional as F
from torch import unbind

from . import refuse_options, stand_in

__all__ = ["LowerTriangularMask", "memory_efficient_attention", "unbind"]
_NAME = "xformers.ops.memory_efficient_attention"


class LowerTriangularMask:
    def __init__(self, device: Any = None) -> None:
        pass


def memory_efficient_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: Any = None,
) -> Any:
    refuse_options(_NAME, output_dtype=output_dtype)
    is_causal = type(attn_bias).__name__ == "LowerTriangularMask"
    mask = None if is_causal else attn_bias
    # The package's other biases describe a mask, which its kernels never build.
    is_described = hasattr(mask, "materialize")
    stand_in(_NAME, "torch's own attention", same_memory=not is_described)
    if is_described:
        shape = (len(query), *query.shape[2:-1], query.size(1), key.size(1))
        mask = attn_bias.materialize(shape, dtype=query.dtype, device=query.device)
    # Torch fuses attention only for four dimensions.
    has_heads = query.dim() > 3
    q, k, v = (each.movedim(1, -2) if has_heads else each[:, None] for each in (query, key, value))
    mask = mask if has_heads or mask is None else mask.unsqueeze(-3)
    output = F.scaled_dot_product_attention(q, k, v, mask, p, is_causal, scale=scale)
    return output.movedim(-2, 1).reshape(*query.shape[:-1], -1).contiguous()
