"""Builds a model of Diffusers from its config. A pipeline loads each of its models through the same call."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ...pretrained import FOR_THE_HUB, STRATEGIES, as_returned
from ...state import Probe
from ...tracing.patching import wrap_class_method
from .._saved import has_weights
from .._skeletons import skeleton
from .._values import made_up
from .configs import name_weights, read_config


def install(probe: Probe) -> None:
    probe.imports.after(
        "diffusers.models.modeling_utils",
        lambda module: wrap_class_method(module.ModelMixin, "from_pretrained", partial(_from_pretrained, probe)),
    )


def _from_pretrained(probe: Probe, load: Any, /, pretrained_model_name_or_path: Any, **options: Any) -> Any:
    kind, name = load.__self__, pretrained_model_name_or_path
    hub = {each: options[each] for each in FOR_THE_HUB if each in options}
    config = read_config(partial(kind.load_config, name, **hub), name, options)
    is_saved = probe.orders.backend != "estimate" and has_weights(name, options)
    if is_saved and not probe.pretrained.is_made_small(kind, (), kind.extract_init_dict(copy.deepcopy(config))[0]):
        return load(name, **{**options, "local_files_only": True, "force_download": False})
    name_weights(probe, name, options.get("subfolder"))
    overrides = {each: options[each] for each in kind._get_init_keys(kind) & options.keys()}
    model = _built(partial(kind.from_config, config, **overrides), options.get("dtype") or options.get("torch_dtype"))
    model.register_to_config(_name_or_path=name)
    if options.get("device_map") is not None:
        _place(model, options["device_map"])
    return as_returned(model, options)


def _built(build: Callable[[], Any], dtype: Any) -> Any:
    torch, model = sys.modules["torch"], skeleton(build)
    if isinstance(dtype, torch.dtype):
        torch.nn.Module.to(model, dtype)
    kept = set(getattr(model, "_keep_in_fp32_modules", None) or ())
    weights = {
        name: made_up(name, one.float() if kept.intersection(name.split(".")) else one)
        for name, one in model.named_parameters(remove_duplicate=False)
    }
    model.load_state_dict(weights, strict=False, assign=True)
    return model.eval()


def _place(model: Any, device_map: Any) -> None:
    from accelerate import dispatch_model, infer_auto_device_map

    if device_map in STRATEGIES:
        device_map = infer_auto_device_map(model, no_split_module_classes=getattr(model, "_no_split_modules", None))
    dispatch_model(model, device_map if isinstance(device_map, dict) else {"": device_map})
