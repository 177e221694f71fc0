"""Gives Transformers' own `from_pretrained` a made-up state dict, so that it builds and places the model as ever."""

from __future__ import annotations

import copy
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from ...pretrained import Load
from ...state import Probe
from ...tracing.patching import overridden, wrap_class_method, wrap_if_present
from .._saved import has_weights
from .._skeletons import skeleton
from .._values import made_up
from .configs import explain_failure, name_weights, read_config

_DTYPES = ("dtype", "torch_dtype")
_TASK = re.compile(r"For(\w+Classification|QuestionAnswering|MultipleChoice)$")
_loading: ContextVar[dict[str, Any] | None] = ContextVar("loading", default=None)


def install(probe: Probe) -> None:
    def load_or_build(build: Callable[[Load], Any], load: Load) -> Any:
        if load.name is None or load.options.get("gguf_file"):
            return build(load)
        if probe.orders.backend == "estimate":
            name_weights(probe, load.name, load.options.get("subfolder"))
            return build(load)
        if load.suits_its_weights and has_weights(load.name, _with_cache(load.options)):
            load.options.update(local_files_only=True, force_download=False)
            return build(load)
        name_weights(probe, load.name, load.options.get("subfolder"))
        _quantise_on_loading(probe, load)
        return _build(load)

    def take_over(module: Any) -> None:
        probe.pretrained.build = partial(load_or_build, probe.pretrained.build)
        wrap_if_present(module, "load_state_dict", _read_again)

    def guard(name: str, check: Callable[..., Any], module: Any) -> None:
        wrap_class_method(getattr(module, name), "from_pretrained", partial(_checked, check))

    # Before any other edit asks for the config.
    probe.pretrained.edits.insert(0, _fetch_config)
    after = probe.imports.after
    after("transformers.modeling_utils", take_over)
    after("transformers.models.auto.configuration_auto", partial(guard, "AutoConfig", read_config))
    # It looks for an adapter before it asks for the config.
    after("transformers.models.auto.auto_factory", partial(guard, "_BaseAutoModelClass", explain_failure))


def _with_cache(options: dict[str, Any]) -> dict[str, Any]:
    """Transformers 4 may have a cache of its own."""
    own = vars(sys.modules["transformers.utils.hub"]).get("TRANSFORMERS_CACHE")
    return {**options, "cache_dir": options.get("cache_dir") or own}


def _fetch_config(load: Load) -> None:
    """This also brings the cache's snapshot up to date."""
    if load.name is not None and not load.options.get("gguf_file"):
        read_config(lambda: load.config, load.name, load.options)


def _checked(
    check: Callable[..., Any], read: Any, /, pretrained_model_name_or_path: Any, *args: Any, **options: Any
) -> Any:
    name = pretrained_model_name_or_path
    return check(partial(read, name, *args, **options), name, options)


def _build(load: Load) -> Any:
    adapter = (load.options.pop("adapter_kwargs", None) or {}).get("_adapter_model_path")
    adapter = load.options.pop("_adapter_model_path", adapter)
    options = {"state_dict": _weights(load), **load.options, "local_files_only": True, "force_download": False}
    token = _loading.set(options["state_dict"])
    try:
        result = load.from_pretrained(None, *load.args, **options)
    finally:
        _loading.reset(token)
    model = result[0] if options.get("output_loading_info") else result
    model.name_or_path = model.config.name_or_path = str(load.name)
    if model.can_generate() and not options.get("generation_config"):
        with suppress(OSError):
            generation = sys.modules["transformers"].GenerationConfig
            model.generation_config = generation.from_pretrained(load.name, **load.hub_options)
    if adapter:
        from peft import PeftConfig

        model.add_adapter(PeftConfig.from_pretrained(adapter), options.get("adapter_name"))
    return result


def _read_again(read: Callable[..., Any], /, checkpoint_file: Any, *args: Any, **options: Any) -> Any:
    """With `low_cpu_mem_usage` or a `device_map`, older releases drop the state dict and ask for its file."""
    if checkpoint_file is None and (weights := _loading.get()) is not None:
        return weights
    return read(checkpoint_file, *args, **options)


def _quantise_on_loading(probe: Probe, load: Load) -> None:
    """Made-up weights are plain, even where the saved ones were packed. Only bitsandbytes needs no calibration."""
    saved = vars(load.config).pop("quantization_config", None)
    method = saved.get("quant_method") if isinstance(saved, dict) else None
    if method == "bitsandbytes":
        load.options["quantization_config"] = sys.modules["transformers"].BitsAndBytesConfig.from_dict(saved)
    elif method:
        probe.stood_in("kernel", method, "plain layers that are not quantised")


def _weights(load: Load) -> dict[str, Any]:
    config = copy.deepcopy(load.config)
    config._attn_implementation = "eager"
    # Without this, an inner model would be sharded by ZeRO-3 as it is built.
    with overridden(sys.modules["transformers.modeling_utils"], is_deepspeed_zero3_enabled=lambda: False):
        model = skeleton(partial(load.kind, config, *load.args, **load.model_options))
    dtype, prefix = _saved_dtype(load), f"{model.base_model_prefix}." if _has_new_head(load) else ""
    buffers = {name: one for name, one in model.state_dict().items() if not one.is_meta}
    saved = {name: one for name, one in model.named_parameters() if name.startswith(prefix)}
    return buffers | {name: made_up(name, _cast(one, dtype)) for name, one in saved.items()}


def _has_new_head(load: Load) -> bool:
    """The real weights would lack it too, and the job's generator would initialise it."""
    saved = load.config.architectures
    return bool(_TASK.search(load.kind.__name__) and saved and not any(map(_TASK.search, saved)))


def _saved_dtype(load: Load) -> Any:
    """The one that the model will have, if the call names it, so that no second copy is made."""
    torch = sys.modules["torch"]
    named = (load.options.get("dtype"), load.options.get("torch_dtype"), *map(vars(load.config).get, _DTYPES))
    return next((dtype for dtype in named if isinstance(dtype, torch.dtype)), torch.float32)


def _cast(parameter: Any, dtype: Any) -> Any:
    return parameter.to(dtype) if parameter.is_floating_point() else parameter
