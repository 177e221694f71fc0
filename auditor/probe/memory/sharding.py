"""Records the units into which FSDP splits each model, as soon as it is wrapped: the first step may not fit."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import Any

from ..state import Probe
from ..tracing.patching import wrap

_FULLY_SHARD_MODULES = (
    "torch.distributed.fsdp._fully_shard._fully_shard",
    # Its home up to torch 2.5.
    "torch.distributed._composable.fsdp.fully_shard",
)


class _Watcher:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._numbers = itertools.count()
        # For each wrapped module: the number of its unit, its parameters and their bytes.
        self._units: weakref.WeakKeyDictionary[Any, tuple[int, int, int]] = weakref.WeakKeyDictionary()

    def construct(self, init: Callable[..., None], wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
        init(wrapper, *args, **kwargs)
        with self._probe.journal.attempt("read FSDP's units"):
            handles = getattr(wrapper, "_handles", None) or filter(None, [getattr(wrapper, "_handle", None)])
            flats = [handle.flat_param for handle in handles]
            sizes = [(flat._unpadded_unsharded_size.numel(), flat.element_size()) for flat in flats]
            shards = 1 if wrapper.sharding_strategy.name == "NO_SHARD" else wrapper.world_size
            self._record("FSDP", [wrapper], type(wrapper.module).__name__, sizes, shards)

    def fully_shard(self, shard: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        target: Any = args[0] if args else kwargs.get("module")
        result = shard(*args, **kwargs)
        with self._probe.journal.attempt("read FSDP's units"):
            modules = list(target) if isinstance(target, list) else [target]
            inner = [m for module in modules for m in module.modules() if m in self._units]
            taken = {id(weight) for module in inner for weight in module.parameters()}
            weights = {id(weight): weight for module in modules for weight in module.parameters()}
            sizes = [(weight.numel(), weight.element_size()) for key, weight in weights.items() if key not in taken]
            meshes = [weight.device_mesh for weight in weights.values() if hasattr(weight, "device_mesh")]
            name = type(modules[0]).__name__.removeprefix("FSDP")
            self._record("fully_shard", modules, name, sizes, max((mesh.size() for mesh in meshes), default=1))
        return result

    def _record(self, api: str, modules: list[Any], name: str, sizes: list[tuple[int, int]], shards: int) -> None:
        unit = next(self._numbers), sum(count for count, _ in sizes), sum(count * width for count, width in sizes)
        for module in modules:
            self._units[module] = unit
        units = sorted({self._units[m] for module in modules for m in module.modules() if m in self._units})
        model = {
            "api": api,
            "model": name,
            "stack": self._probe.files.project_stack(),
            "unit_parameters": [parameters for _, parameters, _ in units if parameters],
            "unit_bytes": [size for _, parameters, size in units if parameters],
            "shards": shards,
        }
        self._probe.journal.write("sharded", unit=unit[0], inner=[number for number, _, _ in units[:-1]], model=model)


def install(probe: Probe) -> None:
    watcher = _Watcher(probe)
    wrap_sharding_calls(probe, watcher.construct, watcher.fully_shard)


def wrap_sharding_calls(probe: Probe, construct: Callable[..., None], fully_shard: Callable[..., Any]) -> None:
    """Wraps the constructor of `FullyShardedDataParallel`, and `fully_shard`."""
    probe.imports.after(
        "torch.distributed.fsdp.fully_sharded_data_parallel",
        lambda module: wrap(module.FullyShardedDataParallel, "__init__", construct),
    )

    def patch_fully_shard(module: Any) -> None:
        # Later releases keep the old module, as an alias of the new one.
        if module.fully_shard.__module__ == module.__name__:
            wrap(module, "fully_shard", fully_shard)

    for name in _FULLY_SHARD_MODULES:
        probe.imports.after(name, patch_fully_shard)
