"""Records what DeepSpeed made of its config, and each refusal of a config by whoever read it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any

from ..state import Probe
from ..tracing.patching import wrap, wrap_if_present

_LONGEST_MESSAGE = 2000
_MOST_SETTINGS = 200

_STRATEGIES = [
    f"{package}.strategies.deepspeed"
    for package in ("lightning.pytorch", "pytorch_lightning", "lightning.fabric", "lightning_fabric")
]
# By module, the functions that judge a config.
_VALIDATORS = {
    "deepspeed": ("initialize",),
    "accelerate.utils.deepspeed": ("HfDeepSpeedConfig.__init__",),
    "accelerate.utils.dataclasses": ("DeepSpeedPlugin._deepspeed_config_checks", "DeepSpeedPlugin.set_mixed_precision"),
    "accelerate.commands.config.config_args": ("load_config_from_file",),
    "transformers.integrations.deepspeed": ("HfTrainerDeepSpeedConfig.trainer_config_finalize",),
    **dict.fromkeys(_STRATEGIES, ("DeepSpeedStrategy._load_config", "DeepSpeedStrategy._format_config")),
}


def install(probe: Probe) -> None:
    def refused(error: BaseException) -> None:
        with probe.journal.attempt("record why a config was refused"):
            probe.saw("ConfigRefused", exception=type(error).__name__, message=str(error)[:_LONGEST_MESSAGE])

    def validate(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            refused(error)
            raise

    def parse(original: Callable[..., None], config: Any, /, *args: Any, **kwargs: Any) -> None:
        validate(original, config, *args, **kwargs)
        with probe.journal.attempt("read DeepSpeed's config"):
            probe.saw("ConfigParsed", **_describe(config))

    def watch(module: Any) -> None:
        for name in _VALIDATORS[module.__name__]:
            wrap_if_present(module, name, validate)

    previous = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if kind.__module__.partition(".")[0] in ("json", "yaml"):
            refused(error)
        previous(kind, error, trace)

    sys.excepthook = excepthook
    for module in _VALIDATORS:
        probe.imports.after(module, watch)
    probe.imports.after("deepspeed.runtime.config", lambda module: wrap(module.DeepSpeedConfig, "__init__", parse))


def _describe(config: Any) -> dict[str, Any]:
    zero = config.zero_config

    def is_on(block: str, older: str) -> bool:
        return bool(getattr(config, block).enabled if hasattr(config, block) else getattr(config, older))

    def device(offload: Any) -> str:
        return str(getattr(offload.device, "value", offload.device)) if offload else "none"

    return {
        "given": dict(list(_flatten(config._param_dict))[:_MOST_SETTINGS]),
        "stage": int(config.zero_optimization_stage),
        "fp16": is_on("float16_config", "fp16_enabled"),
        "bf16": is_on("bfloat16_config", "bfloat16_enabled"),
        "offload_param": device(zero.offload_param),
        "offload_optimizer": device(zero.offload_optimizer),
        "ranks": int(config.world_size),
    }


def _flatten(block: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in block.items():
        yield f"{prefix}{key}", "" if isinstance(value, dict) else str(value)[:80]
        if isinstance(value, dict) and prefix.count(".") < 3:
            yield from _flatten(value, f"{prefix}{key}.")
