"""The interface of flash-attn 2."""

from __future__ import annotations

from typing import Any

from . import refuse_options
from .attention import Options, attend, attend_packed

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
]
NAME = "flash-attn"


def flash_attn_func(
    q: Any,
    k: Any,
    v: Any,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Any = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    s_aux: Any = None,
) -> Any:
    options = Options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, s_aux, return_attn_probs)
    output, lse = attend(NAME, q, k, v, options)
    return (output, lse, None) if return_attn_probs else output


def flash_attn_varlen_func(
    q: Any,
    k: Any,
    v: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Any = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Any = None,
    *,
    s_aux: Any = None,
) -> Any:
    """Transformers reads this signature to learn which options there are. `s_aux` is that of the Hub's builds."""
    slopes_by_sequence = alibi_slopes is not None and alibi_slopes.dim() > 1
    refuse_options("flash_attn_varlen_func", block_table=block_table, alibi_slopes=slopes_by_sequence)
    options = Options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, s_aux, return_attn_probs)
    output, lse = attend_packed(NAME, q, k, v, cu_seqlens_q, cu_seqlens_k, options)
    return (output, lse, None) if return_attn_probs else output


def flash_attn_qkvpacked_func(qkv: Any, *args: Any, **kwargs: Any) -> Any:
    return flash_attn_func(*qkv.unbind(2), *args, **kwargs)


def flash_attn_kvpacked_func(q: Any, kv: Any, *args: Any, **kwargs: Any) -> Any:
    return flash_attn_func(q, *kv.unbind(2), *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(qkv: Any, cu_seqlens: Any, max_seqlen: int, *args: Any, **kwargs: Any) -> Any:
    q, k, v = qkv.unbind(1)
    return flash_attn_varlen_func(q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *args, **kwargs)


def flash_attn_varlen_kvpacked_func(q: Any, kv: Any, *args: Any, **kwargs: Any) -> Any:
    return flash_attn_varlen_func(q, *kv.unbind(1), *args, **kwargs)
