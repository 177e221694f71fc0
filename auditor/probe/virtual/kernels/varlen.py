"""Torch's attention over packed sequences, which has kernels for CUDA alone."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

from ...tracing.patching import wrap
from ..driver import Driver
from . import refuse_options
from .attention import Options, attend_packed


def install(driver: Driver) -> None:
    wrap(sys.modules["torch.nn.attention.varlen"], "varlen_attn", _attend)


def _attend(native: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(native).bind(*args, **kwargs).arguments
    if not given["query"].is_cuda:
        return native(*args, **kwargs)
    refuse_options("varlen_attn", seqused_k=given.get("seqused_k"), block_table=given.get("block_table"))
    options = Options(
        scale=given.get("scale"),
        causal=given.get("is_causal", False),
        window=given.get("window_size") or (-1, -1),
        wants_lse=getattr(given.get("return_aux"), "lse", False),
    )
    query, key, value, query_starts, key_starts, *_ = given.values()
    result = attend_packed("varlen_attn", query, key, value, query_starts, key_starts, options)
    return result if options.wants_lse else result[0]
