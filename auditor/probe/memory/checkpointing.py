"""Records whether the layers on which Transformers turns gradient checkpointing on are in fact recomputed."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from ..state import Probe
from ..tracing.operators import is_in_backward
from ..tracing.patching import wrap_if_present

_SWITCHES = ("gradient_checkpointing_enable", "activation_checkpointing_enable")


class _Model:
    """Layers are known by their position."""

    def __init__(self, layers: list[Any], stack: list[dict[str, Any]]) -> None:
        self.facts = {"layer_class": type(layers[0]).__name__, "stack": stack, "layers": len(layers)}
        self.ran: set[int] = set()
        self.trained: set[int] = set()
        self.recomputed: set[int] = set()

    def summary(self) -> dict[str, Any]:
        return {
            **self.facts,
            "ran": len(self.ran | self.recomputed),
            "in_eval_mode": len(self.ran - self.trained - self.recomputed),
            "recomputed": len(self.recomputed),
        }


class _Watcher:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._models: list[_Model] = []
        # Recomputation may skip a layer's own hooks, but not those of the modules inside it.
        self._parts: weakref.WeakKeyDictionary[Any, list[tuple[_Model, int, bool]]] = weakref.WeakKeyDictionary()
        self._switching = False

    def switch_on(self, switch: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any) -> Any:
        # One of the two names calls the other.
        nested, self._switching = self._switching, True
        try:
            result = switch(model, *args, **kwargs)
        finally:
            self._switching = nested
        if not nested:
            with self._probe.journal.attempt("watch gradient checkpointing"):
                self._watch(_checkpointed_layers(model))
        return result

    def _watch(self, layers: list[Any]) -> None:
        if not layers:
            return
        if not self._models:
            # A global hook leaves the model as it was, to be copied and pickled.
            sys.modules["torch"].nn.modules.module.register_module_forward_pre_hook(self._before_forward)
        model = _Model(layers, self._probe.files.project_stack())
        self._models.append(model)
        for position, layer in enumerate(layers):
            for part in layer.modules():
                self._parts.setdefault(part, []).append((model, position, part is layer))

    def _before_forward(self, module: Any, args: object) -> None:
        torch = sys.modules["torch"]
        for model, position, is_layer in self._parts.get(module, ()) if isinstance(module, Hashable) else ():
            if is_in_backward(torch):
                model.recomputed.add(position)
            elif is_layer and torch.is_grad_enabled():
                model.ran.add(position)
                if module.training:
                    model.trained.add(position)

    def report(self) -> None:
        if self._models:
            self._probe.journal.write("checkpointed", models=[model.summary() for model in self._models])


def _checkpointed_layers(model: Any) -> list[Any]:
    def flagged(module: Any) -> bool:
        return vars(module).get("gradient_checkpointing") is True

    layers = []
    for module in filter(flagged, model.modules()):
        if any(flagged(inner) for inner in module.modules() if inner is not module):
            continue
        if any(base.__name__ == "GradientCheckpointingLayer" for base in type(module).__mro__):
            layers.append(module)
        else:
            # Older models keep the flag on the stack of layers.
            layers += [layer for child in module.children() if type(child).__name__ == "ModuleList" for layer in child]
    return layers


def install(probe: Probe) -> None:
    watcher = _Watcher(probe)

    def patch(modeling: Any) -> None:
        for name in _SWITCHES:
            wrap_if_present(modeling.PreTrainedModel, name, watcher.switch_on)

    probe.imports.after("transformers.modeling_utils", patch)
    probe.after_step["read gradient checkpointing"] = watcher.report
