"""Compares a dry run's variables and GPU binding with those of a real SLURM."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from auditor.dryrun.environment import environment_for
from auditor.dryrun.tasks import tasks_of
from auditor.probe.virtual.mask import MASK, PREFIX
from tests.dryrun.harness import batch_plan, write
from tests.slurm.cluster import NODES, UNPACKED, running_cluster

pytestmark = pytest.mark.slow

DUMP = 'import json, os\njson.dump(dict(os.environ), open(os.environ["SLURM_PROCID"] + ".json", "w"))'
# They depend on the job, the site or the machine, so only their presence is compared.
OWN_VALUES = "JOB_ID JOBID ARRAY_JOB_ID CONF CLUSTER_NAME JOB_USER JOB_PARTITION CPUS_ON_NODE JOB_CPUS_PER_NODE"
# What SLURM's own programs tell each other. A dry run leaves it out.
PLUMBING = (
    "DISTRIBUTION NODE_ALIASES PRIO_PROCESS SRUN_COMM_PORT STEP_LAUNCHER_PORT TASK_PID TOPOLOGY_ADDR UMASK "
    "TOPOLOGY_ADDR_PATTERN WORKING_CLUSTER JOB_CPUS_PER_NODE_PACK_GROUP_0"
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if not (UNPACKED / "sbin" / "slurmd").exists():
        pytest.skip("SLURM is not there; `make slurm` fetches it")
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "--uts", "true"], check=False).returncode:
        pytest.skip("its network namespace takes root and `ip`")
    with running_cluster(tmp_path_factory.mktemp("slurm")) as running:
        yield running


def submit(cluster, script):
    done = cluster.run("sbatch", "--wait", "--output=job.log", script.name, cwd=script.parent)
    assert done.returncode == 0, done.stderr + (script.parent / "job.log").read_text()


def comparable(variables, hosts):
    """With each host's number in place of its name."""
    kept = {name.removeprefix("SLURM_"): value for name, value in variables.items() if name.startswith("SLURM_")}
    kept |= {name: "" for name in OWN_VALUES.split() if name in kept}
    kept |= {name: len(hosts(value)) for name, value in kept.items() if name.endswith("NODELIST")}
    kept["node"] = hosts(variables["SLURM_JOB_NODELIST"]).index(variables["SLURMD_NODENAME"])
    kept["gpus"] = variables[MASK].removeprefix(PREFIX)
    return {name: value for name, value in kept.items() if name not in PLUMBING.split()}


def test_it_listens_on_loopback_only(cluster):
    listening = cluster.run("ss", "--listening", "--tcp", "--numeric", "--no-header").stdout.splitlines()
    assert {line.split()[3].rpartition(":")[0] for line in listening} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("options", "starter", "launcher", "nodes", "devices"),
    [
        ("-N 2 --ntasks-per-node=2 --gres=gpu:2 -J named", "srun", "torchrun", 2, 4),
        ("-N 2 -n 4 --gpus-per-task=1 -c 1", "srun", "torchrun", 2, 4),
        ("-N 2 --ntasks-per-node=2 --gpus-per-node=2", "srun --gpu-bind=map_gpu:0,1", "torchrun", 2, 4),
        ("-N 2 --gres=gpu:1", "srun", "torchrun", 2, 2),
        ("-N 1 -n 2 --gres=gpu:2 --array=3", "srun", "torchrun", 1, 2),
        ("-N 2 --ntasks-per-node=1 --gpus-per-node=2 -J interactive", "srun", "spawn", 2, 4),
        ("-N 1 -n 1 --gres=gpu:2 -J interactive", "", "spawn", 1, 2),
    ],
)
def test_each_task_gets_the_same(cluster, tmp_path, options, starter, launcher, nodes, devices):
    shell = f"#!/bin/bash\n#SBATCH {options}\n{starter} {sys.executable} train.py"
    plan = batch_plan(tmp_path, shell, launcher, nodes=nodes, devices=devices)
    write(tmp_path, DUMP)
    submit(cluster, tmp_path / "job.sbatch")

    def real_hosts(names):
        return cluster.run("scontrol", "show", "hostnames", names).stdout.split()

    real = [comparable(json.loads(path.read_text()), real_hosts) for path in sorted(tmp_path.glob("*.json"))]
    first, tasks = environment_for(plan, 1, tmp_path / "orders"), tasks_of(plan)
    changes = (tasks.nodes or tasks.ranks) if tasks else [{}]
    assert [comparable(first | each, lambda names: names.split(",")) for each in changes] == real


def test_a_dry_run_in_an_allocation_starts_no_step(cluster, tmp_path):
    job = f"""
        import os, subprocess
        assert [os.environ[f"SLURM_{{name}}"] for name in ("PROCID", "NTASKS", "NNODES")] == ["0", "1", "1"]
        for srun in ("srun", "{UNPACKED / "bin" / "srun"}"):
            assert subprocess.run([srun, "true"]).returncode
    """
    write(tmp_path, job)
    shell = f"""
        #!/bin/bash
        #SBATCH -N {len(NODES)} --ntasks-per-node=2
        {Path(sys.executable).with_name("audit")} dryrun train.py --format json > audit.json
        srun -N 1 -n 1 printenv SLURM_STEP_ID > first-step
    """
    submit(cluster, write(tmp_path, shell, "job.sbatch"))
    run = json.loads((tmp_path / "audit.json").read_text())["run"]
    assert (run["outcome"], run["withheld"]) == ("completed", []), run["error"]
    assert (tmp_path / "first-step").read_text() == "0\n"
