"""Has Transformers build a pretrained model from its config alone."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..tracing.patching import wrap
from ..virtual.driver import Driver
from .ledger import LEDGER

_FOR_THE_HUB = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
# They say how to read the weights, and a model's constructor does not take them.
_FOR_THE_WEIGHTS = """
    _commit_hash _fast_init _from_auto _from_pipeline adapter_kwargs adapter_name allow_all_kernels disable_mmap
    from_flax from_tf fusion_config generation_config ignore_mismatched_sizes kernel_config kernels_mode key_mapping
    low_cpu_mem_usage max_memory mirror offload_buffers offload_folder offload_state_dict resume_download state_dict
    tqdm_class trust_remote_code use_auth_token use_kernels use_safetensors variant weights_only
"""
_QUANTISED = ("quantization_config", "load_in_4bit", "load_in_8bit", "gguf_file")
_SPLIT = ("tp_plan", "tp_size", "device_mesh", "distributed_config")
_STRATEGIES = ("auto", "balanced", "balanced_low_0", "sequential")


def install(driver: Driver) -> None:
    def from_pretrained(kind: Any, /, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        return _build(driver, kind, pretrained_model_name_or_path, args, kwargs)

    sys.modules["transformers.modeling_utils"].PreTrainedModel.from_pretrained = classmethod(from_pretrained)
    driver.probe.imports.after("peft.utils.save_and_load", lambda peft: wrap(peft, "load_peft_weights", _no_weights))


def _no_weights(load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    return {}


def _build(driver: Driver, kind: Any, name: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    refuse = partial(driver.refuse, "from_pretrained")
    own = {each: options.pop(each, None) for each in (*_FOR_THE_WEIGHTS.split(), *_QUANTISED, *_SPLIT)}
    hub = {each: options.pop(each) for each in _FOR_THE_HUB if each in options}
    dtype, older_dtype, device_map, config, wants_report = (
        options.pop(each, None) for each in ("dtype", "torch_dtype", "device_map", "config", "output_loading_info")
    )
    if hasattr(config, "model_type"):
        config = copy.deepcopy(config)
    else:
        config, options = kind.config_class.from_pretrained(config or name, return_unused_kwargs=True, **hub, **options)
    if any(own[each] for each in _QUANTISED) or getattr(config, "quantization_config", None):
        refuse("the model is quantised, and what its native kernels keep is not known")
    if any(own[each] for each in _SPLIT):
        refuse("it splits the weights among the ranks as it reads them")
    config.name_or_path = name
    _without_flash_attention(config, options)
    options.pop("name_or_path", None)
    options |= zip(list(inspect.signature(kind.__init__).parameters)[2:], args, strict=False)
    model = kind._from_config(config, **_dtype_option(dtype or older_dtype, config), **options).eval()
    if (device := _only_device(device_map, refuse)) is not None:
        model.to(device).hf_device_map = {"": device}
    driver.probe.journal.note("Pretrained models were built from their configs, and no weights were read.")
    return (model, {"missing_keys": [], "unexpected_keys": [], "mismatched_keys": []}) if wants_report else model


def _dtype_option(dtype: Any, config: Any) -> dict[str, Any]:
    """Transformers 5 follows the config by default, and 4 takes fp32."""
    name = "dtype" if hasattr(config, "dtype") else "torch_dtype"
    follows_config = not sys.modules["transformers"].__version__.startswith("4.")
    if dtype == "auto" or (dtype is None and follows_config):
        dtype = getattr(config, name)
    dtype = dtype.get("") if isinstance(dtype, dict) else dtype
    return {name: getattr(torch, dtype) if isinstance(dtype, str) else dtype or torch.float32}


def _without_flash_attention(config: Any, options: dict[str, Any]) -> None:
    asked = options.get("attn_implementation") or getattr(config, "_attn_implementation", None)
    if options.pop("use_flash_attention_2", False) or "flash" in str(asked):
        options["attn_implementation"] = "sdpa"
        LEDGER.probe.journal.note(
            "Torch's own attention stood in for flash-attn, and keeps a mask for batches that are padded."
        )


def _only_device(device_map: Any, refuse: Callable[[str], Any]) -> Any:
    if isinstance(device_map, dict):
        places = set(device_map.values())
    elif device_map in _STRATEGIES:
        places = set(range(torch.cuda.device_count()))
    else:
        places = {torch.cuda.current_device() if device_map == "cuda" else device_map}
    if len(places) > 1:
        refuse("its `device_map` spreads the model over several devices")
    return next(iter(places), None)
