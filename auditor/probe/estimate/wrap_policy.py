"""Gives FSDP the wrap policy that it lacks, to show what that would save."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from ..state import Probe
from ..tracing.patching import edit_arguments, wrap


def install(probe: Probe) -> None:
    if probe.orders.wraps_blocks:
        probe.imports.after(
            "torch.distributed.fsdp.fully_sharded_data_parallel",
            lambda module: edit_arguments(module.FullyShardedDataParallel, "__init__", _add_policy),
        )
        probe.imports.after(
            "torch.distributed.fsdp._fully_shard._fully_shard",
            lambda module: wrap(module, "fully_shard", _shard_blocks),
        )


def _repeated_blocks(module: Any) -> Iterator[Any]:
    """The outermost modules that have parameters, and a sibling of their class in a list."""
    import torch

    is_a_list = isinstance(module, (torch.nn.ModuleList, torch.nn.ModuleDict, torch.nn.Sequential))
    counts = Counter(map(type, module.children()))
    for child in module.children():
        is_callable = not isinstance(child, (torch.nn.ModuleList, torch.nn.ModuleDict))
        if is_a_list and is_callable and counts[type(child)] > 1 and any(True for _ in child.parameters()):
            yield child
        else:
            yield from _repeated_blocks(child)


def _add_policy(arguments: dict[str, Any]) -> None:
    from torch.distributed.fsdp.wrap import CustomPolicy

    # The policy has FSDP wrap each block through this very constructor.
    if arguments["auto_wrap_policy"] is None and not hasattr(arguments["module"], "_audit_is_a_block"):
        for block in _repeated_blocks(arguments["module"]):
            block._audit_is_a_block = True
        arguments["auto_wrap_policy"] = CustomPolicy(lambda module: "_audit_is_a_block" in vars(module))


def _shard_blocks(shard: Callable[..., Any], /, module: Any, **options: Any) -> Any:
    for block in [] if isinstance(module, list) else list(_repeated_blocks(module)):
        shard(block, **options)
    return shard(module, **options)
