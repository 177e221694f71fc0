"""FlexAttention, whose kernels only `torch.compile` can make. Tensors are (batch, heads, length, width)."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from ...launching import compiling
from ...tracing.patching import wrap
from ..driver import Driver
from . import is_estimate, stand_in
from .attention import Outline

_WANTS_STATISTICS = "AUDIT_WANTS_STATISTICS"


def install(driver: Driver) -> None:
    flex: Any = sys.modules["torch.nn.attention.flex_attention"]
    wrap(flex, "_apply_kernel_options", _note_statistics)
    flex.flex_attention_hop = partial(_attend, flex, flex.flex_attention_hop)


def _note_statistics(
    apply: Callable[..., Any], query: Any, key: Any, value: Any, return_lse: bool, options: Any, *auxiliary: Any
) -> dict[str, Any]:
    """Torch's own flag is also set for the backward pass."""
    wanted = return_lse or any(any(request) for request in auxiliary if request)
    return {**apply(query, key, value, return_lse, options, *auxiliary), _WANTS_STATISTICS: wanted}


def _attend(flex: Any, native: Callable[..., Any], query: Any, key: Any, value: Any, *settings: Any) -> Any:
    if not query.is_cuda:
        return native(query, key, value, *settings)
    stand_in("flex_attention", "torch's own attention, with the job's mask and scores", same_memory=True)
    score_mod, block_mask, scale, options = settings
    by_scores = sys.modules["torch._higher_order_ops.flex_attention"].math_attention
    # Later releases also give each row's highest score.
    statistics = 2 if hasattr(flex, "AuxRequest") else 1
    if is_estimate() and compiling.ASKED_FOR:
        # One score gives gradients to what `score_mod` has learnt.
        learnt = by_scores(*(each[:, :, :1].detach() for each in (query, key, value)), *settings)[0]
        output, lse = Outline.apply(query, key, value, learnt)
        return output, *[lse] * statistics
    # Without `torch.compile` a GPU keeps all the scores too.
    if is_estimate() or options[_WANTS_STATISTICS] or score_mod is not flex._identity:
        output, lse, *highest = by_scores(query, key, value, *settings)
        return output, *(each * math.log(2) if options.get("BACKEND") == "FLASH" else each for each in (lse, *highest))
    mask = flex.create_mask(block_mask[-1], *query.shape[:3], key.size(2), query.device)
    # Most masks are the same for every head, and attention would copy them for each.
    mask = mask[tuple(slice(None) if stride else slice(1) for stride in mask.stride()[:2])]
    key, value = (each.expand(len(query), -1, -1, -1) for each in (key, value))
    output = F.scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True)
    return output, *[torch.empty(0)] * statistics
