"""Lets a model of Transformers ask for flash-attn or for the Hub's kernels. Its config keeps the name that it gave."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ...tracing.patching import wrap_if_present
from ..driver import Driver
from . import refuse, stand_in
from .packages import equivalents_of

_FLASH = "flash_attention_2"
_FLASH_UTILITIES = "transformers.modeling_flash_attention_utils"


def install(driver: Driver) -> None:
    modeling = sys.modules["transformers.modeling_utils"]
    wrap_if_present(modeling, "PreTrainedModel._check_and_adjust_attn_implementation", _accept)
    wrap_if_present(modeling, "PreTrainedModel.set_use_kernels", _keep_layers)
    wrap_if_present(modeling, "PreTrainedModel.kernelize", partial(_keep_layers, use_kernels=True))
    after = driver.probe.imports.after
    after(_FLASH_UTILITIES, lambda utilities: wrap_if_present(utilities, "_lazy_imports", _flash_functions))
    for name in ("load_and_register_kernel", "load_and_register_attn_kernel"):
        after("transformers.integrations.hub_kernels", partial(wrap_if_present, path=name, replacement=_load))


def _accept(check: Callable[..., Any], model: Any, /, attn_implementation: Any, *args: Any, **kwargs: Any) -> Any:
    name = attn_implementation or ""
    supports_flash = getattr(model, "_supports_flash_attn", False) or getattr(model, "_supports_flash_attn_2", False)
    if not (name.startswith("flash_attention_") or "/" in name) or not supports_flash:
        return check(model, attn_implementation, *args, **kwargs)
    _register(name)
    return name


def _load(load: Callable[..., Any], /, attn_implementation: str, *args: Any, **kwargs: Any) -> None:
    if "/" in attn_implementation:
        _register(attn_implementation)


def _register(name: str) -> None:
    if "flash" not in name:
        refuse(name, "it is a native kernel from the Hub")
    if "/" in name:
        for functions in (
            sys.modules["transformers.modeling_utils"].ALL_ATTENTION_FUNCTIONS,
            importlib.import_module("transformers.masking_utils").ALL_MASK_ATTENTION_FUNCTIONS,
        ):
            functions.register(name, functions[_FLASH])
    # Some models call the functions that were loaded last, and name none.
    if load := getattr(importlib.import_module(_FLASH_UTILITIES), "lazy_import_flash_attention", None):
        load(name)


def _flash_functions(load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    utilities, flash = sys.modules[_FLASH_UTILITIES], equivalents_of("flash_attn")
    with_cache = [_with_cache] * hasattr(utilities, "_flash_with_kvcache_fn")
    attention = flash["flash_attn_func"], flash["flash_attn_varlen_func"], *with_cache
    # Transformers 4.54 also wants to know whether it is FlashAttention 3.
    if hasattr(utilities, "_fa3_pad_input"):
        return *attention, utilities._fa3_pad_input, utilities._fa3_unpad_input, False
    return *attention, utilities._pad_input, utilities._unpad_input


def _with_cache(*args: Any, **kwargs: Any) -> None:
    refuse("flash_attn_with_kvcache", "torch has no equivalent of its paged cache")


def _keep_layers(replace: Callable[..., Any], model: Any, /, use_kernels: bool, *args: Any, **kwargs: Any) -> None:
    if use_kernels:
        stand_in("use_kernels", "the model's own layers, in place of the Hub's kernels")
