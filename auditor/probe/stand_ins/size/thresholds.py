"""Has FSDP's and ZeRO-3's thresholds on size treat a small model as they would the large one."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ...state import Probe
from ...tracing.patching import edit_arguments, wrap
from .marks import FullSize, full_size_of
from .shrinker import Shrinker

_UNCHANGED = FullSize({}, 1)
# Transformers fills in a threshold of "auto" as this many times the model's width.
_AUTO_THRESHOLD = 10


def install(probe: Probe, shrinker: Shrinker) -> None:
    probe.imports.after(
        "torch.distributed.fsdp.wrap", lambda module: edit_arguments(module, "size_based_auto_wrap_policy", _enlarge)
    )
    probe.imports.after(
        "deepspeed.runtime.zero.parameter_offload",
        lambda module: wrap(module.DeepSpeedZeRoOffload, "mark_persistent_parameters", partial(_persist, shrinker)),
    )


def _enlarge(arguments: dict[str, Any]) -> None:
    small, full = _unwrapped_counts(arguments["module"], set())
    if small:
        arguments["nonwrapped_numel"] = round(arguments["nonwrapped_numel"] * full / small)


def _unwrapped_counts(module: Any, seen: set[int]) -> tuple[float, float]:
    """Of the parameters that no unit has taken yet: now, and at full size."""
    if isinstance(module, sys.modules["torch.distributed.fsdp"].FullyShardedDataParallel):
        return 0, 0
    growth, repeats = full_size_of(module) or _UNCHANGED
    own = {name: each for name, each in module.named_parameters(recurse=False) if id(each) not in seen}
    seen.update(map(id, own.values()))
    inner = [_unwrapped_counts(child, seen) for child in module.children()]
    small = sum(each.numel() for each in own.values()) + sum(count for count, _ in inner)
    full = sum(each.numel() * growth.get(name, 1) for name, each in own.items())
    return small, full + repeats * sum(count for _, count in inner)


def _persist(shrinker: Shrinker, mark: Callable[..., Any], offload: Any, threshold: int, *others: Any) -> Any:
    sizes = {}
    for module in offload.module.modules():
        for name, growth in (full_size_of(module) or _UNCHANGED).growth.items():
            if (parameter := module._parameters.get(name)) is not None and parameter not in sizes:
                sizes[parameter] = parameter.ds_numel
                parameter.ds_numel, parameter.ds_persist = round(parameter.ds_numel * growth), False
    automatic = {plan.small.width * _AUTO_THRESHOLD: plan.full.width * _AUTO_THRESHOLD for plan in shrinker.shrunk}
    try:
        return mark(offload, automatic.get(threshold, threshold), *others)
    finally:
        for parameter, size in sizes.items():
            parameter.ds_numel = size
