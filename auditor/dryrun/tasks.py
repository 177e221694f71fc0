"""Places each process of a job on its node, as the task of `srun` or the rank of a launcher that it stands for.

One launcher starts them all, as for one node. `probe/launching/tasks.py` then changes each one's variables.
"""

from auditor.dryrun.nodes import host_names
from auditor.dryrun.plan import Plan
from auditor.dryrun.scheduler import (
    binds_one_gpu,
    ranks_are_tasks,
    scheduler_variables,
    slurm_variables,
    srun_starts_lightning,
)
from auditor.model.launch import Launch
from auditor.model.probe_events import Changes, Tasks
from auditor.probe.shared_names import HOST_NAME, NODE
from auditor.probe.virtual.mask import MASK
from auditor.sources.launch.slurm import request_of

_OF_TORCHRUN = (
    "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE", "ROLE_RANK",
    "ROLE_WORLD_SIZE", "TORCHELASTIC_RUN_ID",
)  # fmt: skip


def stand_in_processes(plan: Plan) -> int | None:
    """How many copies torchrun is to start of a script that takes no launcher. None if it is started once."""
    if srun_starts_lightning(plan):
        return plan.ranks
    return plan.nodes if _nodes_start_ranks(plan) else None


def tasks_of(plan: Plan) -> Tasks | None:
    """None if every process keeps the variables that it is started with."""
    has_starter = plan.launch is not None and plan.launch.starter is not None
    if not (plan.plays_nodes or has_starter or (ranks_are_tasks(plan) and scheduler_variables(plan))):
        return None
    if plan.backend == "estimate":
        return Tasks(nodes=[], ranks=[])
    nodes = [_of_a_first_process(plan, node) for node in range(plan.played_nodes)] if _nodes_start_ranks(plan) else []
    return Tasks(nodes=nodes, ranks=[_of_a_rank(plan, *divmod(rank, plan.devices)) for rank in range(plan.ranks)])


def submitted_tasks(plan: Plan) -> Tasks:
    """Those of a job that the script submits: one on each node, or one for each rank. An estimate starts the first."""
    count = 1 if plan.backend == "estimate" else plan.ranks

    def tasks(each: int) -> list[Changes]:
        places = (divmod(number, each) for number in range(min(count, each * plan.played_nodes)))
        return [{name: str(value) for name, value in slurm_variables(plan, *at, each).items()} for at in places]

    return Tasks(nodes=tasks(1), ranks=tasks(plan.devices))


def _nodes_start_ranks(plan: Plan) -> bool:
    return plan.plays_nodes and plan.launcher in ("lightning", "spawn") and not srun_starts_lightning(plan)


def _of_a_first_process(plan: Plan, node: int) -> Changes:
    """It gets what a user exports on each machine."""
    exported = {"NODE_RANK": str(node), "NNODES": str(plan.nodes), "WORLD_SIZE": str(plan.ranks)}
    return {**dict.fromkeys(_OF_TORCHRUN), **exported, **scheduler_variables(plan, node), **_of_a_node(plan, node)}


def _of_a_rank(plan: Plan, node: int, local_rank: int) -> Changes:
    changes: Changes = {**scheduler_variables(plan, node, local_rank if ranks_are_tasks(plan) else 0)}
    if plan.plays_nodes and not _nodes_start_ranks(plan):
        changes |= _of_a_node(plan, node) | _of_the_launcher(plan, node, local_rank)
    if binds_one_gpu(plan) and (gpus := _gpus_of(plan, node)):
        changes[MASK] = gpus[local_rank]
    # Only torchrun is a mere stand-in. The other launchers' variables are what their frameworks read.
    if plan.launch and (srun_starts_lightning(plan) or (plan.launch.launcher, plan.launcher) == ("plain", "torchrun")):
        changes |= dict.fromkeys(_not_given_by(plan.launch))
    return changes


def _of_a_node(plan: Plan, node: int) -> Changes:
    hosts = host_names(plan.played_nodes)
    changes: Changes = {NODE: str(node), HOST_NAME: hosts[node], MASK: ",".join(_gpus_of(plan, node))}
    # `srun` hands the batch script's own to every task.
    return changes | {"HOSTNAME": hosts[0 if plan.launch and plan.launch.starter else node]}


def _of_the_launcher(plan: Plan, node: int, local_rank: int) -> Changes:
    """What it would say if there were one on each node."""
    numbers = {"LOCAL_RANK": local_rank}
    if plan.launcher == "deepspeed":
        numbers |= {"LOCAL_SIZE": plan.devices, "CROSS_RANK": node, "CROSS_SIZE": plan.played_nodes}
    else:
        numbers |= {"LOCAL_WORLD_SIZE": plan.devices, "GROUP_RANK": node, "GROUP_WORLD_SIZE": plan.played_nodes}
    if plan.launch and plan.launch.variable("NODE_RANK"):
        numbers["NODE_RANK"] = node
    return {name: str(number) for name, number in numbers.items()}


def _gpus_of(plan: Plan, node: int) -> list[str]:
    """Each node has virtual GPUs of its own, and a share of the real ones."""
    if plan.gpus:
        return plan.gpus.environment[MASK].split(",")[node * plan.devices : (node + 1) * plan.devices]
    return list(map(str, range(plan.devices))) if plan.card else []


def _not_given_by(launch: Launch) -> list[str]:
    """A container's hook or a program that the scan does not know may set them all."""
    is_under_srun = launch.starter is not None and launch.starter.program == "srun"
    if not is_under_srun or launch.wrapped or "container_image" in request_of(launch).options:
        return []
    return [name for name in _OF_TORCHRUN if not launch.variable(name)]
