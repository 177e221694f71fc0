"""Gives each NCCL process group a gloo backend, and keeps the contexts that NCCL would open."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ..tracing.patching import call_edited, provide, wrap
from .driver import Driver
from .marks import is_cuda, scoped, thread

# 2.27.3, packed as torch unpacks it.
_VERSION = (2 << 32) | (27 << 16) | 3


class _Group(SimpleNamespace):
    """What was asked of a group that uses NCCL."""

    nccl_only: bool
    bound_index: int | None


_groups: weakref.WeakKeyDictionary[Any, _Group] = weakref.WeakKeyDictionary()


class _AbsentBackend:
    """A CPU build lacks the class, which libraries use for its options and in `isinstance`."""

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream = is_high_priority_stream
            self.config = SimpleNamespace()


def wrap_collective(name: str, replacement: Callable[..., Any]) -> None:
    """`torch.distributed` has already copied the name."""
    if hasattr(c10d, name):
        wrap(c10d, name, replacement)
        if hasattr(dist, name):
            setattr(dist, name, getattr(c10d, name))


def uses_nccl(group: Any) -> bool:
    return _asked_of(group) is not None


def uses_only_nccl(group: Any) -> bool:
    asked = _asked_of(group)
    return asked is not None and asked.nccl_only


def _asked_of(group: Any) -> _Group | None:
    group = group or c10d.GroupMember.WORLD
    return _groups.get(group) if isinstance(group, dist.ProcessGroup) else None


def install(driver: Driver) -> None:
    c10d._NCCL_AVAILABLE = True
    c10d.default_pg_nccl_timeout = c10d.default_pg_nccl_timeout or c10d.default_pg_timeout
    if not hasattr(c10d, "ProcessGroupNCCL"):
        c10d.ProcessGroupNCCL = dist.ProcessGroupNCCL = _AbsentBackend
    provide(torch._C, _nccl_version=lambda: _VERSION, _nccl_version_suffix=bytes)
    wrap_collective("_new_process_group_helper", partial(_create_group, driver))
    wrap_collective("barrier", partial(_barrier, driver))
    for name in ("_get_object_coll_device", "_get_pg_default_device"):
        wrap_collective(name, _device_for_objects)


def _create_group(driver: Driver, create: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    asked: dict[str, Any] = {}

    def use_gloo(arguments: dict[str, Any]) -> None:
        config = c10d.BackendConfig(arguments["backend"])
        index = arguments["device_id"].index if is_cuda(arguments.get("device_id")) else None
        if index is not None:
            arguments["device_id"] = None
        if "nccl" in config.get_device_backend_map().values():
            asked.update(backend=arguments["backend"], config=config, index=index)
            options = "backend_options" if "backend_options" in arguments else "pg_options"
            arguments.update({"backend": c10d.Backend("gloo"), options: None})
            if index is not None:
                driver.call_natively("torch.distributed.init_process_group", index)

    group, store = call_edited(create, use_gloo, args, kwargs)
    if asked and isinstance(group, dist.ProcessGroup):
        inherited = getattr(_asked_of(None), "bound_index", None)
        _groups[group] = _Group(
            nccl_only="cpu" not in asked["config"].get_device_backend_map(),
            bound_index=inherited if asked["index"] is None else asked["index"],
        )
        c10d._world.pg_map[group] = (asked["backend"], store)
        c10d._world.pg_backend_config[group] = str(asked["config"])
    return group, store


def _device_for_objects(choose: Callable[..., Any], group: Any = None) -> Any:
    """A group with no backend for the CPU sends pickled objects from the current GPU."""
    chosen = choose(group)
    return type(chosen)("cuda") if uses_only_nccl(group) and not thread.bare else chosen


def _barrier(driver: Driver, barrier: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    def open_context(arguments: dict[str, Any]) -> None:
        asked, named = _asked_of(arguments["group"]), arguments["device_ids"]
        arguments["device_ids"] = None
        index = named[0] if named else asked.bound_index if asked else None
        if asked and (asked.nccl_only or index is not None):
            follows_device = driver.table.get("torch.distributed.barrier", {}).get("takes_device")
            driver.call_natively("torch.distributed.barrier", index if follows_device else None)

    with scoped("bare", True):
        return call_edited(barrier, open_context, args, kwargs)
