"""A job gets the variables that SLURM or `mpirun` would give it, for the size of the run."""

import pytest

from auditor.dryrun.environment import environment_for
from tests.dryrun.harness import plan_for, run_job, write
from tests.virtual.harness import completed, dry_run, grid

TRAINING = """
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8).cuda())
optimizer = torch.optim.SGD(model.parameters())
for step in range(9):
    model(torch.ones(8).cuda()).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
BY_LOCAL_ID = """
rank, world, local = (int(env[f"SLURM_{name}"]) for name in ("PROCID", "NTASKS", "LOCALID"))
assert (world, local, env["SLURM_NTASKS_PER_NODE"], env["SLURM_NNODES"]) == (2, rank, "2", "1")
assert "RANK" not in env and sys.argv[1:] == [f"--task={rank}"] and int(env["SLURM_CPUS_PER_TASK"])
host = subprocess.check_output(["scontrol", "show", "hostnames", env["SLURM_JOB_NODELIST"]], text=True).split()[0]
env.update(MASTER_ADDR=host, MASTER_PORT=str(10000 + int(env["SLURM_JOB_ID"][-4:])))
torch.cuda.set_device(local)
dist.init_process_group("nccl", rank=rank, world_size=world)
"""
ON_ITS_ONLY_GPU = """
assert torch.cuda.device_count() == 1
dist.init_process_group("nccl", rank=int(env["SLURM_PROCID"]), world_size=int(env["SLURM_NTASKS"]))
"""
BY_TORCHRUN = """
assert (env["SLURM_PROCID"], env["SLURM_NTASKS"]) == ("0", "1")
torch.cuda.set_device(int(env["LOCAL_RANK"]))
dist.init_process_group("nccl")
"""
BY_MPI = """
rank, world, local = (int(env[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE", "LOCAL_RANK"))
torch.cuda.set_device(local)
dist.init_process_group("nccl", rank=rank, world_size=world)
"""
slow = pytest.mark.slow


def launched(folder, shell, start):
    imports = "import subprocess, sys, torch\nimport torch.distributed as dist\nfrom os import environ as env\n"
    write(folder, imports + start + TRAINING)
    return dry_run(write(folder, shell, "job.sbatch"))


@pytest.mark.parametrize(
    ("shell", "start"),
    [
        ("#SBATCH -N 4 --ntasks-per-node=4 -c 8\nsrun bash -c 'python train.py --task=$SLURM_PROCID'", BY_LOCAL_ID),
        pytest.param("#SBATCH -N 1 -n 4 --gpus-per-task=1\nsrun python train.py", ON_ITS_ONLY_GPU, marks=slow),
        pytest.param("#SBATCH -N 4 --gres=gpu:1\nsrun python train.py", ON_ITS_ONLY_GPU, marks=slow),
        pytest.param("#SBATCH -N 1\nsrun torchrun --nproc_per_node=2 train.py", BY_TORCHRUN, marks=slow),
        pytest.param("torchrun --nnodes=2 --nproc_per_node=1 train.py", 'dist.init_process_group("nccl")', marks=slow),
        pytest.param("mpirun -np 2 python train.py", BY_MPI, marks=slow),
    ],
    ids=["a task for each GPU", "bound GPUs", "a node each", "one task", "torchrun with a node each", "mpirun"],
)
def test_a_correct_job_is_clean(tmp_path, shell, start):
    audit = completed(launched(tmp_path, shell, start))
    assert [(one.rule, one.message) for one in audit.findings if one.verdict == "confirmed"] == []
    # Each node counts its GPUs from 0.
    assert grid(audit) == {0: {0: True}, 1: {0 if audit.run.nodes else 1: True}}
    assert audit.run.nodes == (2 if "gpu:1" in shell or "nnodes" in shell else None)


@slow
def test_a_variable_that_only_torchrun_sets_does_not_hide_a_fault(tmp_path):
    start = """
torch.cuda.set_device(int(env.get("LOCAL_RANK", 0)))
dist.init_process_group("nccl", rank=int(env["SLURM_PROCID"]), world_size=int(env["SLURM_NTASKS"]))
"""
    audit = launched(tmp_path, "#SBATCH --ntasks-per-node=2 --gres=gpu:2\nsrun python train.py", start)
    assert ("fails-on-gpu", "shared GPU") in [(one.rule, one.subject) for one in audit.findings]


@slow
def test_lightning_under_srun(tmp_path):
    source = """
        import os, sys
        import lightning, torch

        assert sys.argv[1:] == ["0"]

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(2, 1)

            def training_step(self, batch):
                assert (os.environ["SLURM_PROCID"], os.environ["SLURM_NTASKS"]) == (str(self.global_rank), "2")
                return self.layer(batch).sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())

        trainer = lightning.Trainer(accelerator="cuda", devices=4, num_nodes=2, max_epochs=1)
        trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(64, 2)))
    """
    write(tmp_path, source)
    shell = "#SBATCH -N 2 --ntasks-per-node=4\nsrun bash -c 'python train.py $SLURM_NODEID'"
    audit = dry_run(write(tmp_path, shell, "job.sbatch"))
    assert grid(completed(audit)) == {0: {0: True}, 1: {1: True}}


def test_inside_an_allocation_the_variables_describe_the_run(tmp_path):
    outer = {"JOB_ID": "42", "PROCID": "5", "NTASKS": "16", "JOB_NUM_NODES": "2", "TASKS_PER_NODE": "8(x2)"}
    script = write(
        tmp_path,
        """
        from os import environ
        names = "JOB_ID PROCID LOCALID NTASKS NNODES JOB_NUM_NODES TASKS_PER_NODE"
        assert [environ[f"SLURM_{name}"] for name in names.split()] == ["42", "0", "0", "1", "1", "1", "1"]
        """,
    )
    run, _ = run_job(script, environ={f"SLURM_{name}": value for name, value in outer.items()})
    assert run.outcome == "completed", run.error


def test_a_job_that_has_nothing_to_do_with_slurm_gets_none_of_its_variables(tmp_path):
    environment = environment_for(plan_for(write(tmp_path, ""), "torchrun"), 1, tmp_path / "orders.json")
    assert not [name for name in environment if name.startswith(("SLURM_", "OMPI_"))]
