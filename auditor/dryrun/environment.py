"""The job's environment: the probe, its GPUs, and where its ranks meet."""

import os
from pathlib import Path

from auditor.dryrun.commands import import_folders
from auditor.dryrun.plan import Plan
from auditor.dryrun.programs import PROBE_BOOT, write_programs
from auditor.dryrun.scheduler import OF_AN_ALLOCATION, scheduler_variables, stand_in_programs
from auditor.probe.shared_names import LOOPBACK
from auditor.probe.virtual.mask import PREFIX as VIRTUAL_MASK_PREFIX

# Inherited from a cluster's shell, these would tell the job that it is one rank of something larger.
_OUTER_JOB = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "NODE_RANK", "GROUP_RANK")
_OUTER_JOB_PREFIXES = ("TORCHELASTIC_", "PET_", "OMPI_COMM_WORLD_", "PMI_", "PMIX_", "AUDIT_PROBE")


def environment_for(plan: Plan, port: int, orders: Path) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in plan.environ.items()
        if name not in _OUTER_JOB and not name.startswith(_OUTER_JOB_PREFIXES) and not OF_AN_ALLOCATION.fullmatch(name)
    }
    programs = [
        *write_programs(plan, orders.parent),
        *stand_in_programs(plan, orders.parent),
        Path(plan.interpreter.executable).parent,
    ]
    return {
        **inherited,
        **scheduler_variables(plan),
        **_devices(plan),
        **(_first_rank(plan) if plan.backend == "estimate" else {}),
        **(_of_fabric(plan) if plan.launcher == "fabric" else {}),
        "AUDIT_PROBE": str(orders),
        "PYTHONPATH": _prepended(
            os.pathsep.join([str(PROBE_BOOT), *import_folders(plan)]), inherited.get("PYTHONPATH")
        ),
        "PATH": _prepended(os.pathsep.join(map(str, programs)), inherited.get("PATH", os.defpath)),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
        "TORCHDYNAMO_DISABLE": "1",
        "MASTER_ADDR": LOOPBACK,
        "MASTER_PORT": str(port),
        # The default of a torchrun that the user's own command starts.
        "PET_MASTER_PORT": str(port),
        **({"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"} if Path("/sys/class/net/lo").exists() else {}),
    }


def _devices(plan: Plan) -> dict[str, str]:
    if plan.gpus:
        return plan.gpus.environment
    if plan.card:
        mask = VIRTUAL_MASK_PREFIX + ",".join(map(str, range(plan.devices)))
        # Transformers would fetch native kernels from the Hub for the GPU that it sees.
        return {"CUDA_VISIBLE_DEVICES": mask, "DS_ACCELERATOR": "cuda", "USE_HUB_KERNELS": "0"}
    return {"CUDA_VISIBLE_DEVICES": "", "ACCELERATE_USE_CPU": "true", "DS_ACCELERATOR": "cpu"}


def _of_fabric(plan: Plan) -> dict[str, str]:
    """`fabric run` is torchrun with these. Its own name and options differ between releases."""
    nodes = {"LT_NUM_NODES": str(plan.nodes)} if (plan.nodes or 1) > 1 else {}
    return {"LT_CLI_USED": "1", "LT_DEVICES": str(plan.devices), **nodes}


def _first_rank(plan: Plan) -> dict[str, str]:
    """What the launcher would tell it. Lightning starts no other ranks once it finds a local rank."""
    if plan.launcher in ("plain", "spawn") or (plan.ranks == 1 and plan.launcher in ("accelerate", "lightning")):
        return {}
    variables = {"LOCAL_RANK": 0, "NODE_RANK": 0, "WORLD_SIZE": plan.ranks}
    if plan.launcher != "lightning":
        variables |= {"RANK": 0, "GROUP_RANK": 0, "LOCAL_WORLD_SIZE": plan.devices, "TORCHELASTIC_RUN_ID": 0}
    return {name: str(value) for name, value in variables.items()}


def _prepended(first: str, rest: str | None) -> str:
    return f"{first}{os.pathsep}{rest}" if rest else first
