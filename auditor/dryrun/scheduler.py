"""Stands in for SLURM and `mpirun`: the variables that they would give a job of the run's size.

This is the first task's view. `probe/launching/tasks.py` gives each rank its own numbers.
"""

import os
import re
import shutil
from pathlib import Path

from auditor.dryrun.plan import Plan
from auditor.model.launch import Launch
from auditor.model.probe_events import Tasks
from auditor.probe.shared_names import LOOPBACK
from auditor.sources.launch.launchers import node_count, per_node_option
from auditor.sources.launch.slurm import request_of

_HOST = "localhost"
# No job has it, so a script that hands it to `scancel` or `scontrol` reaches none.
_NO_JOB = "0"
# Under this name Lightning leaves SLURM aside and starts its ranks itself, as a dry run needs it to.
_INTERACTIVE = "interactive"
_OF_TORCHRUN = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK", "TORCHELASTIC_RUN_ID")
_SCONTROL = f'#!/bin/sh\ncase "$1 $2" in "show hostname"*) echo {_HOST} ;; *) exit 1 ;; esac\n'


def scheduler_variables(plan: Plan) -> dict[str, str]:
    launch, variables = _launch_of(plan), dict[str, object]()
    each = plan.devices if _ranks_are_tasks(plan) else 1
    nodes, each = (each, 1) if _has_a_node_each(plan) else (plan.nodes or 1, each)
    if _uses_slurm(plan):
        variables |= _of_slurm(plan, nodes, each) | (_as_requested(launch) if launch else {})
    if launch and launch.starter and launch.starter.program == "mpirun":
        sizes = {"RANK": 0, "LOCAL_RANK": 0, "SIZE": nodes * each, "LOCAL_SIZE": each}
        variables |= {f"OMPI_COMM_WORLD_{name}": value for name, value in sizes.items()}
    return {name: str(value) for name, value in variables.items()}


def tasks_of(plan: Plan) -> Tasks | None:
    """None if every rank has the same variables, and sees the same GPUs."""
    launch, apart = _launch_of(plan), _has_a_node_each(plan)
    numbered = list(scheduler_variables(plan)) if _ranks_are_tasks(plan) else []
    if launch and apart and launch.launcher == "torchrun":
        return Tasks(rank=["GROUP_RANK"], local_rank=[], hidden=[], binds_gpu=True, first_on_node=True)
    if not numbered and not (launch and launch.starter):
        return None
    # Only torchrun is a mere stand-in. The other launchers' variables are what their frameworks read.
    stands_in = launch is not None and launch.launcher == "plain" and plan.launcher == "torchrun"
    stands_in &= plan.backend != "estimate"
    return Tasks(
        rank=[
            name
            for name in ("SLURM_PROCID", "OMPI_COMM_WORLD_RANK", *(["SLURM_NODEID"] if apart else ()))
            if name in numbered
        ],
        local_rank=[name for name in ("SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK") if name in numbered],
        hidden=_not_given_by(launch) if launch and stands_in else [],
        binds_gpu=apart or bool(launch and stands_in and launch.one_gpu_each),
        first_on_node=apart,
    )


def stand_in_programs(plan: Plan, scratch: Path) -> list[Path]:
    """The folders to add to `PATH`. Scripts ask `scontrol` for the first host of their job."""
    if not _uses_slurm(plan) or shutil.which("scontrol", path=plan.environ.get("PATH")):
        return []
    (folder := scratch / "slurm").mkdir(exist_ok=True)
    (folder / "scontrol").write_text(_SCONTROL)
    (folder / "scontrol").chmod(0o755)
    return [folder]


def _launch_of(plan: Plan) -> Launch | None:
    return plan.recipe.launch if plan.recipe else None


def _uses_slurm(plan: Plan) -> bool:
    launch = _launch_of(plan)
    return "SLURM_JOB_ID" in plan.environ or bool(launch and (launch.batch is not None or _is_under_srun(launch)))


def _is_under_srun(launch: Launch) -> bool:
    return launch.starter is not None and launch.starter.program == "srun"


def _ranks_are_tasks(plan: Plan) -> bool:
    """Otherwise one task starts them all."""
    launch = _launch_of(plan)
    return plan.launcher not in ("plain", "spawn", "command") and (launch is None or launch.launcher == "plain")


def _has_a_node_each(plan: Plan) -> bool:
    """Such ranks may all name the first GPU."""
    launch = _launch_of(plan)
    if launch is None or plan.launcher != "torchrun" or plan.backend == "estimate" or not launch.several_nodes:
        return False
    if any("lightning" in framework.lower() for framework in plan.job.frameworks):
        return False
    if launch.launcher == "plain":
        return launch.processes is not None and launch.processes == node_count(launch)
    return (each := per_node_option(launch)) is not None and each.count == 1 and not each.is_default


def _not_given_by(launch: Launch) -> list[str]:
    """A container's hook or a program that the scan does not know may set them all."""
    if not _is_under_srun(launch) or launch.wrapped or "container_image" in request_of(launch).options:
        return []
    return [name for name in _OF_TORCHRUN if not launch.variable(name)]


def _of_slurm(plan: Plan, nodes: int, each: int) -> dict[str, object]:
    values = {
        "JOB_ID JOBID": plan.environ.get("SLURM_JOB_ID", _NO_JOB),
        "PROCID LOCALID NODEID STEP_ID STEPID": 0,
        "NTASKS NPROCS STEP_NUM_TASKS": nodes * each,
        "NNODES JOB_NUM_NODES STEP_NUM_NODES": nodes,
        "NTASKS_PER_NODE": each,
        "TASKS_PER_NODE STEP_TASKS_PER_NODE": each if nodes == 1 else f"{each}(x{nodes})",
        "GTIDS": ",".join(map(str, range(each))),
        "NODELIST JOB_NODELIST STEP_NODELIST": _HOST,
        "LAUNCH_NODE_IPADDR SRUN_COMM_HOST": LOOPBACK,
        "CPUS_ON_NODE": os.cpu_count(),
        "SUBMIT_DIR": plan.environ.get("SLURM_SUBMIT_DIR", plan.cwd),
        "JOB_NAME": _INTERACTIVE,
    }
    if plan.backend != "cpu":
        gpus = 1 if _has_a_node_each(plan) else plan.devices
        values |= {"GPUS_ON_NODE GPUS_PER_NODE": gpus, "JOB_GPUS STEP_GPUS": ",".join(map(str, range(gpus)))}
    return {f"SLURM_{name}": value for names, value in values.items() for name in names.split()}


def _as_requested(launch: Launch) -> dict[str, object]:
    """Those that are set only when their option is given."""
    asked, variables = request_of(launch), dict[str, object]()
    if cpus := asked.options.get("cpus_per_task") or asked.options.get("c"):
        variables["SLURM_CPUS_PER_TASK"] = min(cpus.count or 1, os.cpu_count() or 1)
    if asked.gpus_per_task:
        variables["SLURM_GPUS_PER_TASK"] = asked.gpus_per_task.count or 1
    if (array := asked.options.get("array")) and (first := re.match(r"\d+", array.text)):
        variables |= {"SLURM_ARRAY_JOB_ID": _NO_JOB, "SLURM_ARRAY_TASK_ID": first[0]}
    return variables
