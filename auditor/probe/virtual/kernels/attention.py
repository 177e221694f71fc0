"""Attention as the fused kernels define it. Tensors are (batch, length, heads, width), or packed with no batch."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from . import is_estimate, refuse, stand_in


class Options(NamedTuple):
    dropout: float = 0.0
    scale: float | None = None
    causal: bool = False
    # How far a query sees to the left and to the right. A negative number or None is no limit.
    window: Sequence[int | None] = (-1, -1)
    softcap: float | None = None
    # ALiBi's slopes, and a score for each head that takes part only in the softmax.
    slopes: Any = None
    sinks: Any = None
    wants_lse: bool = False


def attend(name: str, query: Any, key: Any, value: Any, options: Options) -> tuple[Any, Any]:
    """The output, and the log of each row's sum as (batch, heads, length) if that is wanted."""
    stand_in(name, "torch's own attention", same_memory=True)
    query, key, value = (each.transpose(1, 2) for each in (query, key, value))
    if is_estimate():
        output, lse = Outline.apply(query, key, value, options.sinks)
    elif options.softcap or options.wants_lse or options.slopes is not None or options.sinks is not None:
        output, lse = _by_scores(query, key, value, options)
    else:
        output, lse = _fused(query, key, value, options), None
    return output.transpose(1, 2).contiguous(), lse


def attend_packed(
    name: str, query: Any, key: Any, value: Any, query_starts: Any, key_starts: Any, options: Options
) -> tuple[Any, Any]:
    """The starts are cumulative lengths. The log of each row's sum is (heads, length)."""
    if is_estimate():
        output, lse = attend(name, query[None], key[None], value[None], options)
        return output.squeeze(0), lse.squeeze(0)
    if torch.cuda.is_current_stream_capturing():
        refuse(name, "a replay of a CUDA graph would keep the sequence lengths of its capture")
    spans = [[slice(*ends) for ends in pairwise(starts.tolist())] for starts in (query_starts, key_starts)]
    results = [
        attend(name, query[None, rows], key[None, columns], value[None, columns], options)
        for rows, columns in zip(*spans, strict=True)
    ]
    # Rows beyond the last sequence are padding.
    spare = len(query) - spans[0][-1].stop
    output = F.pad(torch.cat([each[0] for each, _ in results]), (0, 0, 0, 0, 0, spare))
    return output, F.pad(torch.cat([lse[0] for _, lse in results], 1), (0, spare)) if options.wants_lse else None


def _fused(query: Any, key: Any, value: Any, options: Options) -> Any:
    is_square_causal = options.causal and query.size(2) == key.size(2) and _limits(options)[0] is None
    mask = None if is_square_causal else _visible(query, key, options)
    return F.scaled_dot_product_attention(
        query, key, value, mask, options.dropout, is_square_causal, scale=options.scale, enable_gqa=True
    )


def _by_scores(query: Any, key: Any, value: Any, options: Options) -> tuple[Any, Any]:
    key, value = (each.repeat_interleave(query.size(1) // key.size(1), 1) for each in (key, value))
    scores = (query @ key.mT).float() * (options.scale or query.size(-1) ** -0.5)
    if options.softcap:
        scores = (scores / options.softcap).tanh() * options.softcap
    if options.slopes is not None:
        scores = scores - options.slopes[..., None, None] * _offsets(query, key).abs()
    visible = _visible(query, key, options)
    if visible is not None:
        scores = scores.masked_fill(~visible, torch.finfo(scores.dtype).min)
    lse = scores.logsumexp(-1)
    if options.sinks is not None:
        lse = lse.logaddexp(options.sinks[:, None].float())
    weights = (scores - lse[..., None]).exp()
    # A query that sees no key gives zeros.
    weights = weights if visible is None else weights * visible
    return F.dropout(weights, options.dropout).to(value.dtype) @ value, lse


def _offsets(query: Any, key: Any) -> Any:
    """How far each key is to the right of each query. The last query is level with the last key."""
    rows, columns = (torch.arange(-each.size(2), 0, device=query.device, dtype=torch.int32) for each in (query, key))
    return columns - rows[:, None]


def _limits(options: Options) -> tuple[int | None, int | None]:
    left, right = (None if side is None or side < 0 else side for side in options.window)
    return left, 0 if options.causal else right


def _visible(query: Any, key: Any, options: Options) -> Any:
    left, right = _limits(options)
    if left is None and right is None:
        return None
    offsets = _offsets(query, key)
    return offsets.clamp(None if left is None else -left, right) == offsets


def workspace_bytes(query: Any, key: Any) -> int:
    """The query's gradient is summed in fp32, and those of shared keys and values are first found for every head."""
    in_fp32 = 0 if query.dtype == torch.float32 else 4 * query.numel()
    heads_for_each_key = query.size(1) // key.size(1)
    return int(in_fp32 + (2 * heads_for_each_key * key.nbytes if heads_for_each_key > 1 else 0))


class Outline(torch.autograd.Function):  # type: ignore[misc]
    """For an estimate, with heads before lengths: it keeps what a fused kernel keeps, and computes nothing."""

    @staticmethod
    def forward(context: Any, query: Any, key: Any, value: Any, learnt: Any) -> tuple[Any, Any]:
        batch, heads, length, _ = query.shape
        output = query.new_zeros(batch, length, heads, value.size(-1)).transpose(1, 2)
        lse = query.new_zeros(batch, heads, length, dtype=torch.float32)
        context.save_for_backward(query, key, value, learnt, output, lse)
        return output, lse

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        saved = context.saved_tensors
        _workspace = saved[0].new_empty(workspace_bytes(*saved[:2]), dtype=torch.uint8)
        inputs = zip(saved, context.needs_input_grad, strict=False)
        return tuple(torch.zeros_like(tensor) if is_needed else None for tensor, is_needed in inputs)
