"""Makes a script that starts its own ranks start as many as `--devices` says."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from ..shared_names import LOOPBACK, NODE
from ..state import Probe
from ..tracing.patching import edit_arguments
from .ranks import CLAIMED, rank_on_this_node
from .tasks import own_node

# Tells spawned ranks the count that the script still believes in.
SCRIPT_COUNT = "AUDIT_PROBE_SCRIPT_COUNT"
CONNECTORS = {
    "lightning.pytorch.trainer.connectors.accelerator_connector": "Trainer",
    "pytorch_lightning.trainer.connectors.accelerator_connector": "Trainer",
    "lightning.fabric.connector": "Fabric",
    "lightning_fabric.connector": "Fabric",
}
_CONNECTOR_CLASSES = ("_AcceleratorConnector", "AcceleratorConnector", "_Connector")


def install(probe: Probe) -> None:
    if probe.orders.spawns_ranks:
        probe.imports.after("torch.multiprocessing.spawn", partial(_patch_spawn, probe))
    if probe.orders.resizes_torchrun:
        probe.imports.after("torch.distributed.launcher.api", partial(_patch_torchrun, probe))
    if probe.orders.devices is None:
        return
    for module, owner in CONNECTORS.items():
        probe.imports.after(module, partial(_patch_connector, probe, owner))
    if probe.orders.spawns_ranks:
        # On a node that is played: the size that the script gave its group.
        believed: dict[str, int] = {}
        for module, patch in (
            ("distributed.distributed_c10d", _patch_group),
            ("utils.data.distributed", _patch_sampler),
        ):
            probe.imports.after(f"torch.{module}", partial(patch, probe, believed))


def _patch_connector(probe: Probe, owner: str, module: Any) -> None:
    devices, nodes = probe.orders.devices, probe.orders.nodes

    def override(arguments: dict[str, Any]) -> None:
        # Lightning 1.x has three names for the count.
        for name in ("devices", "gpus", "num_processes"):
            asked = arguments.get(name)
            if asked not in (None, devices, str(devices)):
                probe.journal.note(f"The script's `{owner}({name}={asked!r})` was overridden with `devices={devices}`.")
            if name in arguments:
                arguments[name] = devices if name == "devices" else None
        if nodes is not None and arguments.get("num_nodes", nodes) != nodes:
            probe.journal.note(f"The script's `num_nodes={arguments['num_nodes']!r}` was overridden with {nodes}.")
            arguments["num_nodes"] = nodes

    connector = next(getattr(module, name) for name in _CONNECTOR_CLASSES if hasattr(module, name))
    edit_arguments(connector, "_check_device_config_and_set_final_flags", override)


def _patch_torchrun(probe: Probe, api: Any) -> None:
    def override(arguments: dict[str, Any]) -> None:
        config, ranks = arguments["config"], probe.orders.ranks_per_node
        if (asked := config.min_nodes * config.nproc_per_node) != ranks:
            probe.journal.note(f"The command's count of {asked} ranks was overridden with {ranks}.")
        config.min_nodes, config.max_nodes, config.nproc_per_node, config.max_restarts = 1, 1, ranks, 0
        config.rdzv_backend, config.rdzv_endpoint = "static", f"{LOOPBACK}:{probe.orders.port}"
        config.rdzv_configs["rank"] = 0

    edit_arguments(api, "launch_agent", override)


def _patch_spawn(probe: Probe, spawn: Any) -> None:
    def override(arguments: dict[str, Any]) -> None:
        if CLAIMED in os.environ:
            return
        asked, devices = arguments["nprocs"], probe.orders.devices
        if devices is not None and asked != devices:
            probe.journal.note(
                f"The script's `spawn(nprocs={asked})` was overridden with {devices}, as were the sizes given to "
                "`init_process_group` and `DistributedSampler`. Its own variables keep their values."
            )
            arguments["nprocs"] = devices
        if arguments["nprocs"] != asked or NODE in os.environ:
            os.environ[SCRIPT_COUNT] = str(asked)
        probe.journal.write("spawn", ranks=arguments["nprocs"])

    edit_arguments(spawn, "start_processes", override)


def _patch_group(probe: Probe, believed: dict[str, int], c10d: Any) -> None:
    def override(arguments: dict[str, Any]) -> None:
        if SCRIPT_COUNT not in os.environ:
            return
        if NODE in os.environ:
            believed["world_size"] = arguments["world_size"]
            arguments["rank"] = _true_rank(probe, arguments["rank"])
        arguments["world_size"] = probe.orders.ranks

    edit_arguments(c10d, "init_process_group", override)


def _patch_sampler(probe: Probe, believed: dict[str, int], module: Any) -> None:
    def override(arguments: dict[str, Any]) -> None:
        if str(arguments["num_replicas"]) == str(believed.get("world_size", os.environ.get(SCRIPT_COUNT))):
            arguments["num_replicas"] = probe.orders.ranks
            if believed and (arguments["rank"] or 0) // int(os.environ[SCRIPT_COUNT]) == own_node():
                arguments["rank"] = arguments["rank"] and _true_rank(probe, arguments["rank"])

    edit_arguments(module.DistributedSampler, "__init__", override)


def _true_rank(probe: Probe, rank: int) -> int:
    """The script counts with its own number of ranks on a node."""
    rank = int(os.environ.get("RANK", rank)) if rank < 0 else rank
    node, local_rank = divmod(rank, int(os.environ[SCRIPT_COUNT]))
    if node != own_node():
        probe.journal.write("node-ignored", node=own_node(), rank=rank)
        raise RuntimeError(f"rank {rank} does not belong on node {own_node()}")
    return rank_on_this_node(probe, local_rank)
