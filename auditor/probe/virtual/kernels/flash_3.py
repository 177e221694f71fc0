"""The interface of flash-attn 3, which has no dropout and orders its arguments differently."""

from __future__ import annotations

from typing import Any

from . import refuse_options
from .attention import Options, attend, attend_packed
from .flash import NAME

__all__ = ["flash_attn_func", "flash_attn_qkvpacked_func", "flash_attn_varlen_func"]
# They only divide the work.
_TUNING = ("num_splits", "pack_gqa", "deterministic", "sm_margin")


def flash_attn_func(q: Any, k: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
    options = _options(*args, **kwargs)
    result = attend(NAME, q, k, v, options)
    return result if options.wants_lse else result[0]


def flash_attn_qkvpacked_func(qkv: Any, *args: Any, **kwargs: Any) -> Any:
    return flash_attn_func(*qkv.unbind(2), *args, **kwargs)


def flash_attn_varlen_func(
    q: Any, k: Any, v: Any, cu_seqlens_q: Any, cu_seqlens_k: Any, max_seqlen_q: int, max_seqlen_k: int, **kwargs: Any
) -> Any:
    options = _options(**kwargs)
    result = attend_packed(NAME, q, k, v, cu_seqlens_q, cu_seqlens_k, options)
    return result if options.wants_lse else result[0]


def _options(
    softmax_scale: float | None = None,
    causal: bool = False,
    *,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    s_aux: Any = None,
    return_attn_probs: bool = False,
    **others: Any,
) -> Options:
    refuse_options("flash_attn_interface", **{name: others[name] for name in others if name not in _TUNING})
    return Options(0.0, softmax_scale, causal, window_size, softcap, None, s_aux, return_attn_probs)
