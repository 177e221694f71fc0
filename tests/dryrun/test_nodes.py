"""How many nodes a run plays, and what it tells each rank."""

import json
import os
import subprocess
import sys

import pytest

from auditor.dryrun.environment import environment_for
from auditor.dryrun.ports import reserved_port
from auditor.model.errors import UsageError
from tests.dryrun.harness import PATIENCE, batch_plan, plan_for, run_job, write

DUMP = """
import json, os
with open(f"out/{os.environ['RANK']}", "w") as file:
    json.dump(dict(os.environ), file)
"""
OF_TORCHRUN = "RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE ROLE_RANK ROLE_WORLD_SIZE"


@pytest.mark.parametrize(
    ("options", "asked", "size"),
    [
        ("-N 2 --ntasks-per-node=4", {}, (1, 4)),
        ("-N 2 --ntasks-per-node=4", {"devices": 2}, (1, 2)),
        ("-N 2 --ntasks-per-node=4", {"nodes": 2}, (2, 4)),
        ("-N 2 --ntasks-per-node=4", {"nodes": 2, "devices": 2}, (2, 1)),
        ("-N 2 --ntasks-per-node=8", {"nodes": 2}, (2, 2)),
        ("-N 2 --ntasks-per-node=8", {"nodes": 5}, (5, 1)),
        ("-N 4", {}, (2, 1)),
        ("-N 4", {"devices": 3}, (3, 1)),
        ("-N 4", {"nodes": 2}, (2, 1)),
        ("-N 4", {"nodes": 1}, (1, 2)),
    ],
)
def test_the_nodes_and_the_ranks_on_each(tmp_path, options, asked, size):
    plan = batch_plan(tmp_path, f"#SBATCH {options}\nsrun python train.py", **asked)
    assert (plan.nodes, plan.devices) == size


@pytest.mark.parametrize(
    ("launcher", "asked", "complaint"),
    [
        ("torchrun", {"devices": 3}, "`--devices 3` counts the ranks of all nodes"),
        ("torchrun", {"devices": 1}, "must be a multiple of `--nodes 2`"),
        ("plain", {}, "neither starts ranks nor joins any"),
        ("torchrun", {"command": "python train.py"}, "a command of its own"),
    ],
)
def test_what_cannot_be_played_is_a_usage_error(tmp_path, launcher, asked, complaint):
    with pytest.raises(UsageError, match=complaint):
        plan_for(write(tmp_path, ""), launcher, nodes=2, **asked)


def test_nothing_of_an_outer_step_is_inherited(tmp_path):
    stale = "HET_SIZE STEP_GPUS GPUS GPU_BIND NTASKS_PER_GPU SRUN_COMM_PORT TASK_PID JOB_CPUS_PER_NODE_PACK_GROUP_0"
    lasting = {"SLURM_JOB_ID": "42", "SLURM_TMPDIR": "/local", "SLURM_MEM_PER_NODE": "9", "SLURM_JOB_PARTITION": "a"}
    outer = {f"SLURM_{name}": "stale" for name in stale.split()} | {"PMIX_RANK": "stale", "SLURMD_NODENAME": "stale"}
    environment = environment_for(plan_for(write(tmp_path, ""), environ=outer | lasting), 1, tmp_path / "orders.json")
    assert "stale" not in environment.values() and lasting.items() <= environment.items()


@pytest.mark.parametrize("command", ["srun python train.py", "sbatch job.sh", "scontrol requeue 42", "scancel 42"])
def test_the_machines_own_slurm_is_not_called(tmp_path, command):
    write(tmp_path, "#!/bin/sh\n", f"bin/{command.split()[0]}").chmod(0o755)
    environ = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    environment = environment_for(plan_for(write(tmp_path, ""), environ=environ), 1, tmp_path / "orders.json")
    done = subprocess.run(command.split(), env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "a dry run neither starts nor changes SLURM jobs" in done.stderr


def dumped(folder):
    """It leaves the folder empty."""
    ranks = {}
    for path in (folder / "out").iterdir():
        ranks[path.name] = [json.loads(path.read_text())[name] for name in OF_TORCHRUN.split()]
        path.unlink()
    return ranks


@pytest.mark.slow
def test_ranks_get_what_a_real_torchrun_on_each_node_gives_them(tmp_path):
    script = write(tmp_path, DUMP)
    (tmp_path / "out").mkdir()
    run_job(script, "torchrun", nodes=2, writable=[tmp_path / "out"])
    played = dumped(tmp_path)
    assert len(played) == 4
    for backend in ("static", "c10d"):
        with reserved_port() as port:
            meeting = [f"--rdzv_backend={backend}", f"--rdzv_endpoint=127.0.0.1:{port}", "--local_addr=127.0.0.1"]
            torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc_per_node=2", *meeting]
            agents = [subprocess.Popen([*torchrun, f"--node_rank={node}", script], cwd=tmp_path) for node in (0, 1)]
            try:
                assert [agent.wait(PATIENCE) for agent in agents] == [0, 0]
            finally:
                for agent in agents:
                    agent.kill()
        assert dumped(tmp_path) == played
