"""Has Transformers build a pretrained model from its config alone."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..pretrained import STRATEGIES, Load, as_returned
from ..tracing.patching import wrap
from ..virtual.driver import Driver

_QUANTISED = ("quantization_config", "load_in_4bit", "load_in_8bit", "gguf_file")
_SPLIT = ("tp_plan", "tp_size", "device_mesh", "distributed_config")
_IMPLEMENTATIONS = ("attn_implementation", "experts_implementation")


def install(driver: Driver) -> None:
    driver.probe.pretrained.build = partial(_build, driver)
    if not driver.probe.orders.stand_ins:
        driver.probe.imports.after(
            "peft.utils.save_and_load", lambda peft: wrap(peft, "load_peft_weights", _no_weights)
        )


def _no_weights(load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    return {}


def _build(driver: Driver, load: Load) -> Any:
    refuse = partial(driver.refuse, "from_pretrained")
    config, asked = load.config, load.options.get
    if any(map(asked, _QUANTISED)) or getattr(config, "quantization_config", None):
        refuse("the model is quantised, and what its native kernels keep is not known")
    if any(map(asked, _SPLIT)):
        refuse("it splits the weights among the ranks as it reads them")
    config.name_or_path = load.name
    options = load.model_options | {name: load.options[name] for name in _IMPLEMENTATIONS if name in load.options}
    options.pop("name_or_path", None)
    options |= zip(list(inspect.signature(load.kind.__init__).parameters)[2:], load.args, strict=False)
    options |= _dtype_option(asked("dtype") or asked("torch_dtype"), config)
    model = load.kind._from_config(config, **options).eval()
    if (device := _only_device(asked("device_map"), refuse)) is not None:
        model.to(device).hf_device_map = {"": device}
    driver.probe.journal.note("Pretrained models were built from their configs, and no weights were read.")
    return as_returned(model, load.options)


def _dtype_option(dtype: Any, config: Any) -> dict[str, Any]:
    """Transformers 5 follows the config by default, and 4 takes fp32."""
    name = "dtype" if hasattr(config, "dtype") else "torch_dtype"
    follows_config = not sys.modules["transformers"].__version__.startswith("4.")
    if dtype == "auto" or (dtype is None and follows_config):
        dtype = getattr(config, name)
    dtype = dtype.get("") if isinstance(dtype, dict) else dtype
    return {name: getattr(torch, dtype) if isinstance(dtype, str) else dtype or torch.float32}


def _only_device(device_map: Any, refuse: Callable[[str], Any]) -> Any:
    if isinstance(device_map, dict):
        places = set(device_map.values())
    elif device_map in STRATEGIES:
        places = set(range(torch.cuda.device_count()))
    else:
        places = {torch.cuda.current_device() if device_map == "cuda" else device_map}
    if len(places) > 1:
        refuse("its `device_map` spreads the model over several devices")
    return next(iter(places), None)
