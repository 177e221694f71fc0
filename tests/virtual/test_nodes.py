"""Several nodes on one machine, each with its own GPUs, local ranks and name."""

import pytest

from auditor.model.errors import UsageError
from auditor.report import markdown
from tests.dryrun.harness import line_of, write
from tests.virtual.harness import completed, dry_run, project, with_and_without_the_scan

RULE = "global-rank-as-device"
FIXED = {"set_device(rank)": "set_device(local_rank)"}
slow = pytest.mark.slow

# What each rank of a healthy job must find, whoever started it.
PLACE = """
import os, platform, socket, subprocess, torch

def check(rank, local_rank, node):
    each = torch.cuda.device_count()
    assert (torch.distributed.get_rank(), torch.distributed.get_world_size()) == (rank, 2 * each)
    assert divmod(rank, each) == (node, local_rank) and torch.cuda.current_device() == local_rank
    name = socket.gethostname()
    assert name == platform.node() == subprocess.check_output("hostname", text=True).strip()
    assert socket.gethostbyname(name) == f"127.0.0.{node + 1}"
    if "SLURM_JOB_ID" in os.environ:
        assert subprocess.getoutput("scontrol show hostnames $SLURM_JOB_NODELIST").split().index(name) == node
    try:
        torch.ones(1, device=f"cuda:{each}")
    except RuntimeError:
        return
    raise AssertionError("it reached another node's GPU")
"""
SPAWN = """
import os, torch, place
import torch.distributed as dist

def train(local_rank, node, nodes):
    rank = node * 4 + local_rank
    torch.cuda.set_device(local_rank)
    dist.init_process_group("nccl", init_method="tcp://10.0.0.1:23456", rank=rank, world_size=nodes * 4)
    place.check(dist.get_rank(), local_rank, node)
    sampler = torch.utils.data.DistributedSampler(range(8), nodes * 4, rank)
    assert (sampler.rank, sampler.num_replicas) == (dist.get_rank(), dist.get_world_size())
    model = torch.nn.Linear(2, 1).cuda()
    model(torch.ones(2).cuda()).backward()

if __name__ == "__main__":
    torch.multiprocessing.spawn(train, (int(os.environ["NODE_RANK"]), int(os.environ["NNODES"])), nprocs=4)
"""
LIGHTNING = """
import lightning, torch, place

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch):
        assert type(self.trainer.strategy.cluster_environment).__name__ == "CLUSTER"
        place.check(self.global_rank, self.local_rank, self.trainer.node_rank)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

trainer = lightning.Trainer(accelerator="cuda", devices=4, num_nodes=4, max_epochs=1, enable_checkpointing=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(64, 2)))
"""
ACCELERATE = """
import os, accelerate, torch, place

accelerator = accelerate.Accelerator()
place.check(accelerator.process_index, accelerator.local_process_index, int(os.environ["GROUP_RANK"]))
model = accelerator.prepare(torch.nn.Linear(2, 1))
accelerator.backward(model(torch.ones(2, device=accelerator.device)))
"""
DEEPSPEED = """
import os, sys, deepspeed, torch, place

model = torch.nn.Linear(2, 1)
config = {"train_micro_batch_size_per_gpu": 1}
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters()), config=config)
assert sys.argv[1:] == [f"--local_rank={engine.local_rank}"]
place.check(engine.global_rank, engine.local_rank, int(os.environ["CROSS_RANK"]))
engine.backward(engine(torch.ones(2, device=engine.device)).sum())
engine.step()
"""


def placed(audit):
    """Each rank's GPUs as their node and index, and whether they are its own."""
    ranks = sorted((each for each in audit.run.processes if each.role == "rank"), key=lambda each: each.rank)
    return [{(use.node, use.index): use.own for use in rank.devices} for rank in ranks]


def in_order(devices):
    return [{divmod(rank, devices // 2): True} for rank in range(devices)]


def verdicts(audit):
    return [(one.rule, one.verdict) for one in audit.findings]


@pytest.mark.parametrize("devices", [2, pytest.param(4, marks=slow)])
def test_the_global_rank_as_device_is_confirmed_with_and_without_the_scan(tmp_path, devices):
    audit, alone = with_and_without_the_scan(project(tmp_path, "nodes") / "job.sbatch", nodes=2, devices=devices)
    assert verdicts(audit) == [(RULE, "confirmed")]
    assert alone == [(RULE, "train.py", line_of(tmp_path / "train.py", "set_device"))]
    assert (audit.run.outcome, audit.run.nodes, audit.run.devices) == ("crashed", 2, devices)


@slow
def test_so_it_is_under_torchrun_on_each_node(tmp_path):
    source = """
        import torch, torch.distributed as dist

        dist.init_process_group("nccl")
        model = torch.nn.Linear(2, 1).to(f"cuda:{dist.get_rank()}")
        dist.all_reduce(model.weight.data)
    """
    write(tmp_path, source)
    shell = "#SBATCH -N 2\nsrun torchrun --nnodes 2 --nproc_per_node 8 --rdzv_backend c10d train.py"
    audit, alone = with_and_without_the_scan(write(tmp_path, shell, "job.sbatch"), nodes=2)
    assert (RULE, "confirmed") in verdicts(audit) and alone == [(RULE, "train.py", 4)]


def test_its_fixed_twin_is_clean_and_so_is_a_writer_on_each_node(tmp_path):
    start = """
import place
place.check(rank, local_rank, int(os.environ["SLURM_NODEID"]))
if local_rank == 0:
    torch.save(torch.ones(1), "prepared.pt")
    torch.load("prepared.pt")
model = """
    saves = """zero_grad()
    if local_rank == 0:
        torch.save(model.state_dict(), "/dev/shm/audit-test-latest.pt")
        os.makedirs(folder := f"copies/{os.getpid()}", exist_ok=True)
        torch.save(model.state_dict(), f"{folder}/model.pt")"""
    write(project(tmp_path, "nodes", {**FIXED, "\nmodel = ": start, "zero_grad()": saves}), PLACE, "place.py")
    audit, alone = with_and_without_the_scan(tmp_path / "job.sbatch", nodes=2, devices=None)
    assert (alone, verdicts(completed(audit))) == ([], [])
    assert placed(audit) == in_order(4)


@slow
def test_on_one_node_it_is_not_exercised_and_the_report_offers_more(tmp_path):
    audit = completed(dry_run(project(tmp_path, "nodes") / "job.sbatch", devices=1))
    assert verdicts(audit) == [(RULE, "not-exercised")] and audit.run.nodes is None
    assert "--nodes 2" in audit.findings[0].evidence[0].text
    assert any("`--nodes 2`" in note for note in audit.run.notes)


@slow
@pytest.mark.parametrize("index", ["rank % 8", "local_rank + 1"])
def test_another_index_that_is_too_high_is_not_taken_for_it(tmp_path, index):
    changes = {"torch.cuda.set_device(rank)": f"gpu = {index}\ntorch.cuda.set_device(gpu)"}
    audit = dry_run(project(tmp_path, "nodes", changes) / "job.sbatch", nodes=2)
    assert RULE not in [one.rule for one in audit.findings]
    assert "invalid device ordinal" in audit.run.reason and "1 GPU on each node" in audit.run.reason


@slow
def test_strays_and_shared_files_are_judged_by_the_node(tmp_path):
    faults = 'zero_grad()\n    torch.ones(1, device="cuda:0")\n    if local_rank == 0:\n'
    faults += '        torch.save(model.state_dict(), "model.pt")'
    script = project(tmp_path, "nodes", {**FIXED, "zero_grad()": faults}) / "job.sbatch"
    audit, alone = with_and_without_the_scan(script, nodes=2, devices=4)
    assert sorted(verdicts(completed(audit))) == [("all-ranks-write", "confirmed"), ("hardcoded-device", "confirmed")]
    assert [rule for rule, _, _ in alone] == ["all-ranks-write", "hardcoded-device"]
    assert placed(audit) == [
        {(0, 0): True}, {(0, 0): False, (0, 1): True}, {(1, 0): True}, {(1, 0): False, (1, 1): True}
    ]  # fmt: skip
    assert "| rank 3 |  |  | **stray** | own |" in markdown.render(audit)


@slow
@pytest.mark.parametrize(
    ("source", "shell", "devices"),
    [
        (SPAWN, None, 4),
        (LIGHTNING.replace("CLUSTER", "LightningEnvironment"), None, 4),
        (LIGHTNING.replace("CLUSTER", "SLURMEnvironment"), "#SBATCH -N 4 --ntasks-per-node=4\nsrun python train.py", 2),
        (ACCELERATE, None, 2),
        (DEEPSPEED, None, 2),
    ],
    ids=["spawn", "Lightning", "Lightning under srun", "Accelerate", "DeepSpeed"],
)
def test_each_launcher_places_its_ranks(tmp_path, source, shell, devices):
    write(tmp_path, PLACE, "place.py")
    script = write(tmp_path, source)
    audit = dry_run(write(tmp_path, shell, "job.sbatch") if shell else script, nodes=2, devices=devices, steps=1)
    assert [one.message for one in completed(audit).findings if one.verdict == "confirmed"] == []
    assert placed(audit) == in_order(devices)


@slow
def test_a_script_that_spawns_without_asking_for_its_node_is_refused(tmp_path):
    write(tmp_path, PLACE, "place.py")
    with pytest.raises(UsageError, match="on node 1 the script still gave `init_process_group` rank 0"):
        dry_run(write(tmp_path, SPAWN.replace('int(os.environ["NODE_RANK"])', "0")), nodes=2)
