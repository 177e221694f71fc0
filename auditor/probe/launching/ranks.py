"""Finds out which rank a process is, and has the ranks meet on the run's own loopback port."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ..shared_names import LOOPBACK, NODE
from ..state import Probe
from ..tracing.patching import call_edited, edit_arguments, wrap
from .tasks import become, fill_in_arguments, own_node, take_host_name

# A rank's children inherit its variables. This one tells them that the rank is taken.
CLAIMED = "AUDIT_PROBE_LOCAL_RANK"


def install(probe: Probe) -> None:
    tasks = probe.orders.tasks or {"nodes": [], "ranks": []}
    if tasks["nodes"] and NODE not in os.environ and (node := _number("LOCAL_RANK")) is not None:
        become(probe, tasks["nodes"][node])
    if (local_rank := _number("LOCAL_RANK")) is not None and local_rank != _number(CLAIMED):
        rank, world_size = _number("RANK"), _number("WORLD_SIZE")
        rank = rank_on_this_node(probe, local_rank) if rank is None else rank
        if rank < len(tasks["ranks"]):
            become(probe, tasks["ranks"][rank])
        claim(probe, rank, world_size)
    if probe.orders.tasks:
        take_host_name(probe)
        fill_in_arguments()

    def spawned(arguments: dict[str, Any]) -> None:
        if CLAIMED not in os.environ:
            claim(probe, rank_on_this_node(probe, arguments["i"]), None)

    def join_group(init: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        import torch.distributed as dist

        result = call_edited(init, lambda arguments: _meet_on_loopback(probe, arguments), args, kwargs)
        claim(probe, dist.get_rank(), dist.get_world_size())
        return result

    probe.imports.after("torch.multiprocessing.spawn", lambda spawn: edit_arguments(spawn, "_wrap", spawned))
    probe.imports.after("torch.distributed.distributed_c10d", lambda c10d: wrap(c10d, "init_process_group", join_group))


def rank_on_this_node(probe: Probe, local_rank: int) -> int:
    return own_node() * (probe.orders.devices or 0) + local_rank


def claim_from_variables(probe: Probe) -> None:
    """For a process that was given them after it started."""
    if (rank := _number("RANK")) is not None:
        claim(probe, rank, _number("WORLD_SIZE"))


def claim(probe: Probe, rank: int, world_size: int | None) -> None:
    local_rank = _number("LOCAL_RANK")
    os.environ[CLAIMED] = str(rank - rank_on_this_node(probe, 0) if local_rank is None else local_rank)
    probe.journal.write("rank", rank=rank, local_rank=local_rank, world_size=world_size)


def _meet_on_loopback(probe: Probe, arguments: dict[str, Any]) -> None:
    """A script's own address may be a cluster's, and its own port may belong to the real job, running now."""
    # Under torchrun the launcher holds the store, at an address that it chose. A task's script knows nothing of that.
    has_agent = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    if arguments.get("store") is not None or (has_agent and not probe.orders.tasks):
        return
    os.environ.update(MASTER_ADDR=LOOPBACK, MASTER_PORT=str(probe.orders.port))
    method = arguments.get("init_method") or ""
    if method.startswith(("tcp://", "file://")):
        _, mark, query = method.partition("?")
        arguments["init_method"] = f"tcp://{LOOPBACK}:{probe.orders.port}{mark}{query}"


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None
