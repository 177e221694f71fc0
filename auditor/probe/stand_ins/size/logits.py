"""Keeps a small model's logits small where they would not fit, which is known only once a batch arrives.

The vocabulary stays whole in the config and the weights. The head scores fewer tokens, and labels are folded onto them.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

from ...state import Probe
from ...tracing.patching import edit_arguments, wrap
from .budget import activation_bytes
from .outline import Outline

# A prime, so that no other tensor has an axis of this length.
_SCORED = 2039
_LEAST_VOCABULARY = 16_000
# Four in fp32 are alive at once: the logits, their softmax, and the gradient of each.
_BYTES_FOR_EACH = 16
# More would fit in a large RAM, but take many seconds in each step.
_MOST_LOGITS = 1 << 27


class Logits:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._most = min(activation_bytes(probe.orders) // _BYTES_FOR_EACH, _MOST_LOGITS)
        self._vocabularies: set[int] = set()
        self._folded: set[int] = set()

    def start(self, torch: Any) -> None:
        # A job may import these by name before it has a model.
        for name in ("cross_entropy", "nll_loss"):
            edit_arguments(torch.nn.functional, name, self._fold_labels)

    def expect(self, model: Outline) -> None:
        rows = {each.shape[0] for each in model.weights.values() if each.role == "table"}
        vocabularies = {count for count in rows if count >= _LEAST_VOCABULARY}
        if vocabularies and not self._vocabularies and self._probe.orders.backend != "nvml":
            wrap(sys.modules["torch"].nn.functional, "linear", self._project)
        self._vocabularies |= vocabularies

    def _project(self, linear: Callable[..., Any], /, input: Any, weight: Any, bias: Any = None) -> Any:
        torch = sys.modules["torch"]
        if type(weight) not in (torch.Tensor, torch.nn.Parameter) or not self._is_too_many(input, weight.shape[0]):
            return linear(input, weight, bias)
        if not self._folded:
            for name in ("view", "reshape"):
                wrap(torch.Tensor, name, self._reshape)
            for owner in (torch, torch.Tensor):
                wrap(owner, "gather", self._gather)
        self._folded.add(weight.shape[0])
        detail = f"scores for {_SCORED:,} of the {weight.shape[0]:,} tokens, with the labels folded onto them"
        self._probe.stood_in("size", "logits", detail)
        return linear(input, weight[:_SCORED], None if bias is None else bias[:_SCORED])

    def _is_too_many(self, features: Any, rows: int) -> bool:
        # The job may have added tokens since.
        is_head = any(math.isclose(rows, vocabulary, rel_tol=0.1) for vocabulary in self._vocabularies)
        return is_head and math.prod(features.shape[:-1]) * rows > self._most

    def _fold_labels(self, arguments: dict[str, Any]) -> None:
        labels = arguments["target"]
        if self._folded and arguments["input"].shape[1:2] == (_SCORED,) and not labels.is_floating_point():
            arguments["target"] = labels.where((labels < 0) | (labels == arguments["ignore_index"]), labels % _SCORED)

    def _gather(self, gather: Callable[..., Any], /, input: Any, dim: int, index: Any, **options: Any) -> Any:
        return gather(input, dim, index % _SCORED if input.ndim and input.shape[dim] == _SCORED else index, **options)

    def _reshape(self, reshape: Callable[..., Any], tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The job names the size of its vocabulary here."""
        if args and tensor.shape[-1:] == (_SCORED,):
            shape = args[0] if isinstance(args[0], (tuple, list)) else args
            if shape and shape[-1] in self._folded:
                return reshape(tensor, (*shape[:-1], _SCORED))
        return reshape(tensor, *args, **kwargs)
