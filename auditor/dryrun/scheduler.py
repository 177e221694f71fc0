"""Stands in for SLURM and `mpirun`: the variables that they would give each task of a job of the run's size."""

import os
import re
import shutil
from pathlib import Path

from auditor.dryrun.nodes import host_names
from auditor.dryrun.plan import Plan
from auditor.probe.shared_names import HOST_NAME, LOOPBACK
from auditor.sources.launch.slurm import Request, request_of
from auditor.sources.launch.words import UNKNOWN

# What an allocation says of its size, its step and its task. Its account, its folders and the like stay true.
OF_AN_ALLOCATION = re.compile(
    r"SLURMD_\w+|SLURM_(?!MEM_|ARRAY_)\w*(?:STEP|NODE|TASKS|PROC|GPU|SRUN|PTY|HET|BIND|TOPOLOGY)\w*"
    r"|SLURM_(?:LOCALID|GTIDS|TASK_PID|DISTRIBUTION)"
)
# No job has it, so a script that hands it to `scancel` or `scontrol` reaches none.
_NO_JOB = "0"
# Under this name Lightning leaves SLURM aside and starts its ranks itself.
_INTERACTIVE = "interactive"
# `ray stop` would end the user's own Ray, and `ray.init` starts one for the run.
_RAY = """case "$1" in start | stop) exit 0 ;; esac
echo "A dry run has a Ray of its own, which only ray.init reaches: ray $1 was refused." >&2; exit 1"""
_REFUSAL = 'echo "${0##*/}: a dry run neither starts nor changes SLURM jobs and steps" >&2; exit 1'
_SCONTROL = """case "$1 $2" in "show hostname"*) echo "${3:-$SLURM_JOB_NODELIST}" | tr , '\\n'; exit ;; esac"""


def scheduler_variables(plan: Plan, node: int = 0, task: int = 0) -> dict[str, str]:
    """`task` counts within its node."""
    variables, each = dict[str, object](), plan.devices if ranks_are_tasks(plan) else 1
    if _uses_slurm(plan):
        variables |= slurm_variables(plan, node, task, each)
    if _starter_of(plan) == "mpirun":
        sizes = {"RANK": node * each + task, "LOCAL_RANK": task, "SIZE": (plan.nodes or 1) * each, "LOCAL_SIZE": each}
        variables |= {f"OMPI_COMM_WORLD_{name}": value for name, value in sizes.items()}
    return {name: str(value) for name, value in variables.items()}


def ranks_are_tasks(plan: Plan) -> bool:
    """Otherwise one task on each node starts them."""
    return plan.launcher not in ("plain", "spawn", "command") and (not plan.launch or plan.launch.launcher == "plain")


def srun_starts_lightning(plan: Plan) -> bool:
    """With one task on a node, Lightning is meant to start the other ranks there itself."""
    if not plan.launch or plan.launcher != "lightning" or plan.backend == "estimate" or plan.ranks == 1:
        return False
    each = request_of(plan.launch).tasks_per_node
    return _starter_of(plan) == "srun" and ranks_are_tasks(plan) and each is not None and each.count != 1


def binds_one_gpu(plan: Plan) -> bool:
    """Lightning counts on seeing all of its node's GPUs, and the scan reports a batch script that hides them."""
    return bool(plan.launch and plan.launch.starter and plan.launch.one_gpu_each) and plan.launcher == "torchrun"


def stand_in_programs(plan: Plan, scratch: Path) -> list[Path]:
    """The folders to add to `PATH`. No program is added that would make a machine pass for a cluster."""
    installed = (name for name in ("srun", "sbatch", "salloc", "scancel", "scontrol") if _is_installed(name, plan))
    programs = dict.fromkeys(installed, _REFUSAL)
    if _uses_slurm(plan) or "scontrol" in programs:
        programs["scontrol"] = f"{_SCONTROL}\n{_REFUSAL}"
    if _is_installed("ray", plan):
        programs["ray"] = _RAY
    if plan.plays_nodes:
        programs["hostname"] = f'echo "${HOST_NAME}"'
    folder = scratch / "cluster"
    for name, text in programs.items():
        folder.mkdir(exist_ok=True)
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    return [folder] if programs else []


def _is_installed(program: str, plan: Plan) -> bool:
    folders = [str(Path(plan.interpreter.executable).parent), plan.environ.get("PATH", os.defpath)]
    return shutil.which(program, path=os.pathsep.join(folders)) is not None


def _starter_of(plan: Plan) -> str | None:
    return plan.launch.starter.program if plan.launch and plan.launch.starter else None


def _uses_slurm(plan: Plan) -> bool:
    is_batch = plan.launch is not None and plan.launch.batch is not None
    return is_batch or _starter_of(plan) == "srun" or "SLURM_JOB_ID" in plan.environ


def slurm_variables(plan: Plan, node: int, task: int, each: int) -> dict[str, object]:
    nodes, hosts = plan.nodes or 1, host_names(plan.nodes or 1)
    asked = request_of(plan.launch) if plan.launch else Request({})
    repeats, cpus = f"(x{nodes})" * (nodes > 1), os.cpu_count() or 1
    values: dict[str, object] = {
        "JOB_ID JOBID": plan.environ.get("SLURM_JOB_ID", _NO_JOB),
        "JOB_NAME": _job_name(plan, asked),
        "PROCID": node * each + task,
        "LOCALID": task,
        "NODEID": node,
        "GTIDS": _listed(range(node * each, (node + 1) * each)),
        "NTASKS NPROCS": nodes * each,
        "NNODES JOB_NUM_NODES": nodes,
        "TASKS_PER_NODE": f"{each}{repeats}",
        "NODELIST JOB_NODELIST": ",".join(hosts),
        "CPUS_ON_NODE": cpus,
        "JOB_CPUS_PER_NODE": f"{cpus}{repeats}",
        # A real `srun`, called by its full path, then finds no controller.
        "CONF": os.devnull,
    }
    # Those that the script does not ask for may be given to `sbatch` by hand.
    if asked.ntasks_per_node or asked.is_open or not plan.launch or (each > 1 and not asked.tasks):
        values["NTASKS_PER_NODE"] = each
    if is_step := not plan.launch or _starter_of(plan) == "srun" or each > 1 or nodes > 1:
        values |= {"STEP_ID STEPID": 0, "STEP_NUM_TASKS": nodes * each, "STEP_NUM_NODES": nodes}
        values |= {"STEP_TASKS_PER_NODE": f"{each}{repeats}", "STEP_NODELIST": ",".join(hosts)}
        values |= {"LAUNCH_NODE_IPADDR SRUN_COMM_HOST": LOOPBACK}
    if plan.backend != "cpu":
        values |= {"GPUS_ON_NODE": plan.devices, "JOB_GPUS": (gpus := _listed(range(plan.devices)))}
        values |= {"STEP_GPUS": task if binds_one_gpu(plan) else gpus} if is_step else {}
        values |= {"GPUS_PER_NODE": plan.devices} if "gpus_per_node" in asked.options or not asked.gpus_per_node else {}
    values |= _of_the_submission(plan, asked) | _as_requested(asked, cpus)
    named = {f"SLURM_{name}": value for names, value in values.items() for name in names.split()}
    return named | {"SLURMD_NODENAME": hosts[node]}


def _job_name(plan: Plan, asked: Request) -> str:
    """Where the run counts on a framework to start the ranks, Lightning must not wait for SLURM's."""
    if not plan.launch or not (
        srun_starts_lightning(plan) or (plan.launcher, _starter_of(plan)) == ("torchrun", "srun")
    ):
        return _INTERACTIVE
    name = asked.options.get("job_name")
    return name.text if name and UNKNOWN not in name.text else Path(plan.launch.origin).name


def _of_the_submission(plan: Plan, asked: Request) -> dict[str, object]:
    """An allocation's own are kept."""
    partition = asked.options.get("partition") or asked.options.get("p")
    values = {
        "SUBMIT_DIR": plan.cwd,
        "SUBMIT_HOST": "localhost",
        "CLUSTER_NAME": "localhost",
        "JOB_PARTITION": partition.text if partition and UNKNOWN not in partition.text else "default",
        "JOB_USER": plan.environ.get("USER", os.getuid()),
        "JOB_UID": os.getuid(),
        "JOB_GID": os.getgid(),
    }
    return {name: plan.environ.get(f"SLURM_{name}", value) for name, value in values.items()}


def _as_requested(asked: Request, most_cpus: int) -> dict[str, object]:
    """Those that are set only when their option is given. Of an array, the first task runs alone."""
    values: dict[str, object] = {}
    if cpus := asked.options.get("cpus_per_task") or asked.options.get("c"):
        values["CPUS_PER_TASK"] = min(cpus.count or 1, most_cpus)
    if asked.gpus_per_task:
        values["GPUS_PER_TASK"] = asked.gpus_per_task.count or 1
    if (array := asked.options.get("array")) and (first := re.match(r"\d+", array.text)):
        values |= {"ARRAY_JOB_ID": _NO_JOB, "ARRAY_TASK_COUNT ARRAY_TASK_STEP": 1}
        values |= {"ARRAY_TASK_ID ARRAY_TASK_MIN ARRAY_TASK_MAX": first[0]}
    return values


def _listed(numbers: range) -> str:
    return ",".join(map(str, numbers))
