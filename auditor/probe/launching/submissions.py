"""Runs what a job hands to submitit on this machine, one submission after another. None reaches a cluster."""

from __future__ import annotations

import atexit
import os
import subprocess
import sys
from functools import partial
from typing import Any

from ..state import Probe
from ..tracing.patching import provide
from ..virtual.mask import MASK
from .ranks import claim
from .tasks import own_node

# The rank that a task takes as it starts, and their number.
_RANK = "AUDIT_PROBE_TASK"
# SLURM numbers its jobs below this, unless clusters are federated.
_FIRST_JOB_ID = 2**26
_OF_THE_SUBMITTER = ("WORLD_SIZE", "NODE_RANK", "NNODES", "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID")


class _Tasks:
    """Those of one submission. To submitit they are the process that controls a local job."""

    def __init__(self, processes: list[subprocess.Popen[bytes]]) -> None:
        self._processes = processes

    def poll(self) -> int | None:
        return None if any(process.poll() is None for process in self._processes) else self.wait()

    def wait(self) -> int:
        return max((process.wait() for process in self._processes), key=abs)

    def send_signal(self, number: int) -> None:
        for process in self._processes:
            process.send_signal(number)


def install(probe: Probe) -> None:
    if given := os.environ.pop(_RANK, None):
        claim(probe, *map(int, given.split()))
    probe.imports.after("submitit", partial(_keep_here, probe))


def _keep_here(probe: Probe, submitit: Any) -> None:
    pickling = submitit.core.core.PicklingExecutor
    started: list[_Tasks] = []
    submitter = os.getpid()

    def wait() -> None:
        """The submitting script may end at once, and its status says nothing of the tasks."""
        if started and os.getpid() == submitter and started[-1].wait():
            os._exit(1)

    def submit(executor: Any, command: str) -> Any:
        wait()
        job_id = str(_FIRST_JOB_ID + len(started))
        every = _variables_of_tasks(probe, executor, job_id)
        # The command may name a container's Python.
        words = [sys.executable, "-m", "submitit.core._submit", str(executor.folder)]
        inherited = {name: value for name, value in os.environ.items() if name not in _OF_THE_SUBMITTER}
        here = [variables for node, variables in every if node == own_node()]
        started.append(_Tasks([subprocess.Popen(words, env=inherited | variables) for variables in here]))
        return submitit.LocalJob(executor.folder, job_id, range(len(every)), started[-1])

    atexit.register(wait)
    for kind in (pickling, submitit.LocalExecutor):
        provide(kind, _submit_command=submit)
    # `AutoExecutor` then takes the script's SLURM options, and an array is one submission for each item.
    submitit.SlurmExecutor.affinity = classmethod(lambda kind: 2)
    provide(submitit.SlurmExecutor, _internal_process_submissions=pickling._internal_process_submissions)


def _variables_of_tasks(probe: Probe, executor: Any, job_id: str) -> list[tuple[int, dict[str, str]]]:
    """Each with its node."""
    asked = executor.parameters
    nodes, each = asked.get("nodes") or 1, asked.get("ntasks_per_node") or asked.get("tasks_per_node") or 1
    has_several_gpus = (asked.get("gpus_per_node") or 1) > 1 or (asked.get("gpus_per_task") or 1) > 1
    # Otherwise the one task of a node starts its ranks, if there are any.
    are_ranks = each > 1 or (nodes > 1 and not has_several_gpus)
    tasks = probe.orders.submitted["ranks" if are_ranks else "nodes"]
    size = int(tasks[0]["SLURM_NTASKS"])
    if size != nodes * each:
        probe.journal.note(f"The script's count of {nodes * each} submitit tasks was overridden with {size}.")
    if are_ranks:
        probe.journal.write("spawn", ranks=len(tasks))
    # Such tasks may all name the first GPU.
    binds_gpu = are_ranks and (each == 1 or asked.get("gpus_per_task") == 1)
    gpus = os.environ.get(MASK, "").split(",")
    every = []
    for rank, task in enumerate(tasks):
        variables = {**task, "SLURM_JOB_ID": job_id, "SLURM_JOBID": job_id, "SLURM_JOB_NAME": "submitit"}
        if binds_gpu:
            variables[MASK] = gpus[int(task["SLURM_LOCALID"]) % len(gpus)]
        if each == 1:
            variables["SLURM_LOCALID"] = "0"
        variables = _as_local(variables) if executor.name() == "local" else {**variables, "SUBMITIT_EXECUTOR": "slurm"}
        variables |= {_RANK: f"{rank} {size}"} if are_ranks else {}
        every.append((int(task["SLURM_NODEID"]), variables))
    return every


def _as_local(of_slurm: dict[str, str]) -> dict[str, str]:
    kinds = sys.modules["submitit.core.plugins"].get_job_environments()
    named = {name: of_slurm[kinds["slurm"]._env[fact]] for fact, name in kinds["local"]._env.items()}
    return {**named, "SUBMITIT_EXECUTOR": "local"}
