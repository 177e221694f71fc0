"""Records whether DDP's wrappers are called, and what `DataParallel` gathers."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ..state import Probe
from ..tracing.patching import wrap

_LAST_STEP_COMPARED = 3
# The checksum reads the first numbers of the first parameters.
_PARAMETERS, _NUMBERS = 4, 64


@dataclass
class _Wrapper:
    stack: object
    forwards: int = 0
    # The module outlives a wrapper that the script drops.
    module: weakref.ref[Any] | None = None
    first_checksum: float = 0.0


def _checksum(module: Any) -> float:
    trained = islice((one for one in module.parameters() if one.requires_grad), _PARAMETERS)
    return float(sum(sum(one.detach().flatten()[:_NUMBERS].tolist()) for one in trained))


class _Watcher:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._wrappers: weakref.WeakKeyDictionary[Any, _Wrapper] = weakref.WeakKeyDictionary()
        self._distributed: list[_Wrapper] = []

    def construct(self, init: Callable[..., None], wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
        init(wrapper, *args, **kwargs)
        with self._probe.journal.attempt("watch a parallel wrapper"):
            self._wrappers[wrapper] = _Wrapper(self._probe.files.project_stack())

    def construct_ddp(self, init: Callable[..., None], wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
        self.construct(init, wrapper, *args, **kwargs)
        with self._probe.journal.attempt("watch a parallel wrapper"):
            seen = self._wrappers[wrapper]
            seen.module, seen.first_checksum = weakref.ref(wrapper.module), _checksum(wrapper.module)
            self._distributed.append(seen)

    def forward(self, forward: Callable[..., Any], wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
        if wrapper in self._wrappers and sys.modules["torch"].is_grad_enabled():
            self._wrappers[wrapper].forwards += 1
        return forward(wrapper, *args, **kwargs)

    def compare(self) -> None:
        for seen in self._distributed if self._probe.step <= _LAST_STEP_COMPARED else ():
            if seen.module and (module := seen.module()) is not None:
                checksum = _checksum(module)
                if checksum != seen.first_checksum or any(one.grad is not None for one in module.parameters()):
                    self._probe.saw("Replica", seen.stack, forwards=seen.forwards, checksum=checksum)

    def gather(self, gather: Callable[..., Any], wrapper: Any, outputs: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = gather(wrapper, outputs, *args, **kwargs)
        with self._probe.journal.attempt("measure what `DataParallel` gathers"):
            if len(outputs) > 1 and (seen := self._wrappers.pop(wrapper, None)):
                sizes = {"output_bytes": _bytes_in(result), "parameter_bytes": _bytes_in(list(wrapper.parameters()))}
                self._probe.saw("OutputsGathered", seen.stack, gpus=len(outputs), **sizes)
        return result


def _bytes_in(value: Any) -> int:
    if isinstance(value, (dict, list, tuple)):
        return sum(map(_bytes_in, value.values() if isinstance(value, dict) else value))
    return int(value.numel() * value.element_size()) if sys.modules["torch"].is_tensor(value) else 0


def install(probe: Probe) -> None:
    watcher = _Watcher(probe)

    def patch_ddp(module: Any) -> None:
        wrap(module.DistributedDataParallel, "__init__", watcher.construct_ddp)
        wrap(module.DistributedDataParallel, "forward", watcher.forward)

    def patch_data_parallel(module: Any) -> None:
        wrap(module.DataParallel, "__init__", watcher.construct)
        wrap(module.DataParallel, "gather", watcher.gather)

    probe.imports.after("torch.nn.parallel.distributed", patch_ddp)
    probe.imports.after("torch.nn.parallel.data_parallel", patch_data_parallel)
    probe.after_step["compare DDP's replicas"] = watcher.compare
