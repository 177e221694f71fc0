"""Process groups that have a size and no peers."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ..tracing.patching import call_edited
from ..virtual.driver import Driver
from ..virtual.nccl import wrap_collective


def install(driver: Driver) -> None:
    wrap_collective("init_process_group", _join_nobody)
    wrap_collective("_new_process_group_helper", _create_group)
    wrap_collective("monitored_barrier", lambda barrier, /, *args, **kwargs: None)


def _join_nobody(init: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    def meet_in_memory(arguments: dict[str, Any]) -> None:
        for name, variable, alone in (("rank", "RANK", 0), ("world_size", "WORLD_SIZE", 1)):
            if arguments[name] is None or arguments[name] < 0:
                arguments[name] = int(os.environ.get(variable, alone))
        arguments.update(init_method=None, store=dist.HashStore())

    return call_edited(init, meet_in_memory, args, kwargs)


def _create_group(create: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The job still sees the backend that it asked for."""
    importlib.import_module("torch.testing._internal.distributed.fake_pg")
    asked = []

    def use_fake(arguments: dict[str, Any]) -> None:
        asked.append(arguments["backend"])
        arguments.update(backend=c10d.Backend("fake"), backend_options=None)

    group, store = call_edited(create, use_fake, args, kwargs)
    if isinstance(group, dist.ProcessGroup):
        c10d._world.pg_map[group] = (asked[0], store)
        c10d._world.pg_backend_config[group] = str(c10d.BackendConfig(asked[0]))
    return group, store
