"""Records how much of a model a rank holds when it is loaded, and when its state is read under ZeRO-3."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from ..state import Probe
from ..tracing.patching import wrap

_MOST_READS = 32


class _Watcher:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._reads = 0

    def patch_loading(self, modeling: Any) -> None:
        load = modeling.PreTrainedModel.from_pretrained.__func__

        @wraps(load)
        def from_pretrained(cls: type, /, *args: Any, **kwargs: Any) -> Any:
            result = load(cls, *args, **kwargs)
            with self._probe.journal.attempt("measure a loaded model"):
                self._measure(result[0] if isinstance(result, tuple) else result)
            return result

        modeling.PreTrainedModel.from_pretrained = classmethod(from_pretrained)

    def _measure(self, model: Any) -> None:
        held = whole = 0
        for weight in model.parameters():
            share = getattr(weight, "ds_tensor", None)
            held += (weight if share is None else share).numel() * weight.element_size() * (not weight.is_meta)
            whole += getattr(weight, "ds_numel", weight.numel()) * weight.element_size()
        self._probe.saw("PretrainedLoad", model=type(model).__name__, held_bytes=held, whole_bytes=whole)

    def start_engine(self, init: Callable[..., None], engine: Any, /, *args: Any, **kwargs: Any) -> None:
        init(engine, *args, **kwargs)
        with self._probe.journal.attempt("read the ZeRO stage"):
            if engine.zero_optimization_stage() == 3:
                self._probe.saw("Zero3Started")

    def state_dict(self, read: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A submodule is given the dict to fill.
        if not args and kwargs.get("destination") is None and self._reads < _MOST_READS:
            with self._probe.journal.attempt("look for empty parameters"):
                weights = [weight for weight in module.parameters() if hasattr(weight, "ds_numel")]
                if weights and self._probe.step:
                    self._reads += 1
                    empty = sum(weight.numel() < weight.ds_numel for weight in weights)
                    self._probe.saw("StateRead", tensors=len(weights), empty=empty)
        return read(module, *args, **kwargs)


def install(probe: Probe) -> None:
    watcher = _Watcher(probe)

    def patch_engine(module: Any) -> None:
        wrap(module.DeepSpeedEngine, "__init__", watcher.start_engine)
        wrap(sys.modules["torch"].nn.Module, "state_dict", watcher.state_dict)

    probe.imports.after("transformers.modeling_utils", watcher.patch_loading)
    probe.imports.after("deepspeed.runtime.engine", patch_engine)
