"""Records, at an optimizer's first step, how many of its parameters FSDP has taken out of the model."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from ..memory.sharding import wrap_sharding_calls
from ..state import Probe
from ..tracing.patching import wrap


class _Watcher:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._has_sharded = False
        # The parameters that FSDP took out of their models, by identity, and where each optimizer was built.
        self._replaced: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._unstepped: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()

    def build_optimizer(self, init: Callable[..., None], optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
        init(optimizer, *args, **kwargs)
        with self._probe.journal.attempt("watch an optimizer"):
            self._unstepped[optimizer] = self._probe.files.project_stack()

    def before_step(self, optimizer: Any, args: object, kwargs: object) -> None:
        with self._probe.journal.attempt("compare an optimizer's parameters with the model's"):
            if self._has_sharded and (stack := self._unstepped.pop(optimizer, None)):
                held = [id(weight) for group in optimizer.param_groups for weight in group["params"]]
                counts = {"parameters": len(held), "replaced": sum(key in self._replaced for key in held)}
                self._probe.saw("FirstStep", stack, optimizer=type(optimizer).__name__, **counts)

    def construct(self, init: Callable[..., None], wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
        self.shard(lambda *args, **kwargs: init(wrapper, *args, **kwargs), *args, **kwargs)

    def shard(self, shard: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Holds no parameter itself, so that the old ones are freed as early as in a real run."""
        target: Any = args[0] if args else kwargs.get("module")
        modules = [one for one in (target if isinstance(target, list) else [target]) if hasattr(one, "parameters")]
        before = weakref.WeakValueDictionary({id(one): one for module in modules for one in module.parameters()})
        result = shard(*args, **kwargs)
        kept = {id(one) for module in modules for one in module.parameters()}
        self._replaced.update({key: weight for key, weight in before.items() if key not in kept})
        self._has_sharded = True
        return result


def install(probe: Probe) -> None:
    watcher = _Watcher(probe)

    def patch_optimizer(module: Any) -> None:
        wrap(module.Optimizer, "__init__", watcher.build_optimizer)
        module.register_optimizer_step_pre_hook(watcher.before_step)

    wrap_sharding_calls(probe, watcher.construct, watcher.shard)
    probe.imports.after("torch.optim.optimizer", patch_optimizer)
