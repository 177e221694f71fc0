"""Records the calls of torch's and DeepSpeed's checkpoint functions, and what goes wrong in re-entrant ones."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ..state import Probe
from ..tracing.patching import wrap, wrap_if_present

# Reading the stack for every layer of every step would cost too much.
_MOST_CALLS_READ = 256


class _Watcher:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._calls = 0
        self._read = 0
        self._reported: set[tuple[str, bool]] = set()

    def count(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._calls += 1
        return call(*args, **kwargs)

    def apply(self, apply: Callable[..., Any], /, *args: Any) -> Any:
        result = self.count(apply, *args)
        torch = sys.modules["torch"]
        if self._read < _MOST_CALLS_READ and torch.is_grad_enabled():
            self._read += 1
            with self._probe.journal.attempt("watch a re-entrant checkpoint"):
                stack = self._probe.files.project_stack()
                fed = any(torch.is_tensor(one) and one.requires_grad for one in args)
                for output in result if isinstance(result, tuple) else [result]:
                    if (node := getattr(output, "grad_fn", None)) is not None:
                        node.called_at = stack
                if (str(stack), fed) not in self._reported:
                    self._reported.add((str(stack), fed))
                    self._probe.saw("ReentrantCall", stack, needs_gradient=fed)
        return result

    def backward(self, backward: Callable[..., Any], node: Any, /, *gradients: Any) -> Any:
        try:
            return backward(node, *gradients)
        except RuntimeError as error:
            if "ready only once" in str(error):
                self._probe.saw("MarkedTwice", getattr(node, "called_at", None))
            raise

    def report(self) -> None:
        if self._probe.step == 1:
            flags = [word for word in sys.argv[1:] if "checkpoint" in word or "ckpt" in word]
            self._probe.saw("FirstStepCheckpoints", [], calls=self._calls, flags=flags)


def install(probe: Probe) -> None:
    watcher = _Watcher(probe)

    def patch_torch(module: Any) -> None:
        wrap(module.CheckpointFunction, "apply", watcher.apply)
        wrap(module.CheckpointFunction, "backward", watcher.backward)
        wrap(module, "_checkpoint_without_reentrant_generator", watcher.count)

    def patch_deepspeed(module: Any) -> None:
        for name in ("checkpoint", "non_reentrant_checkpoint"):
            wrap_if_present(module, name, watcher.count)

    probe.imports.after("torch.utils.checkpoint", patch_torch)
    probe.imports.after("deepspeed.runtime.activation_checkpointing.checkpointing", patch_deepspeed)
    probe.after_step["count the checkpointed calls"] = watcher.report
