"""The one place where Transformers' `from_pretrained` turns a config into a model."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

from .tracing.imports import ImportHooks
from .tracing.patching import wrap_class_method

FOR_THE_HUB = (
    "cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token", "use_auth_token",
)  # fmt: skip
# They say how to read and place the weights. Neither a config nor a model's constructor takes them.
_FOR_THE_WEIGHTS = """
    _commit_hash _fast_init _from_auto _from_pipeline adapter_kwargs adapter_name allow_all_kernels attn_implementation
    config device_map device_mesh disable_mmap distributed_config dtype experts_implementation from_flax from_tf
    fusion_config generation_config gguf_file ignore_mismatched_sizes kernel_config kernels_mode key_mapping
    load_in_4bit load_in_8bit low_cpu_mem_usage max_memory mirror offload_buffers offload_folder offload_state_dict
    output_loading_info quantization_config resume_download state_dict torch_dtype tp_plan tp_size tqdm_class
    trust_remote_code use_flash_attention_2 use_kernels use_safetensors variant weights_only _adapter_model_path
"""
STRATEGIES = ("auto", "balanced", "balanced_low_0", "sequential")


def as_returned(model: Any, options: dict[str, Any]) -> Any:
    """With a report that nothing was amiss, if the call asks for one."""
    kinds = ("missing_keys", "unexpected_keys", "mismatched_keys", "error_msgs")
    return (model, {kind: [] for kind in kinds}) if options.get("output_loading_info") else model


class Load:
    """One call of `from_pretrained`."""

    def __init__(self, from_pretrained: Any, name: Any, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        # The library's own, bound to the model's class.
        self.from_pretrained = from_pretrained
        self.name, self.args, self.options = name, args, options
        # An edit clears it when the saved weights no longer suit the config.
        self.suits_its_weights = True

    @property
    def kind(self) -> Any:
        return self.from_pretrained.__self__

    @property
    def hub_options(self) -> dict[str, Any]:
        return {name: self.options[name] for name in FOR_THE_HUB if name in self.options}

    @property
    def model_options(self) -> dict[str, Any]:
        """For the config, and once that is read, for the model's constructor."""
        taken = (*FOR_THE_HUB, *_FOR_THE_WEIGHTS.split())
        return {name: value for name, value in self.options.items() if name not in taken}

    @cached_property
    def config(self) -> Any:
        """A copy that may be changed in place. It is read on first use, and takes the options that are its own."""
        config = self.options.get("config")
        if hasattr(config, "model_type"):
            config = copy.deepcopy(config)
        else:
            offered = self.model_options
            config, unused = self.kind.config_class.from_pretrained(
                config or self.name, return_unused_kwargs=True, **self.hub_options, **offered
            )
            for name in offered.keys() - unused.keys():
                del self.options[name]
        self.options["config"] = config
        return config

    def run(self) -> Any:
        return self.from_pretrained(self.name, *self.args, **self.options)


class Pretrained:
    def __init__(self, imports: ImportHooks) -> None:
        # Each may change the call's `options` and `config`.
        self.edits: list[Callable[[Load], None]] = []
        # For another library's class and its constructor's arguments: whether saved weights would not suit the model.
        self.is_made_small: Callable[[Any, Any, Any], bool] = lambda kind, args, kwargs: False
        self.build: Callable[[Load], Any] = Load.run
        imports.after(
            "transformers.modeling_utils",
            lambda module: wrap_class_method(module.PreTrainedModel, "from_pretrained", self._load),
        )

    def _load(self, original: Any, /, pretrained_model_name_or_path: Any, *args: Any, **options: Any) -> Any:
        load = Load(original, pretrained_model_name_or_path, args, options)
        for edit in self.edits:
            edit(load)
        return self.build(load)
