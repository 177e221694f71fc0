"""submitit and Ray Train, whose ranks run here whatever cluster the script names."""

import socket

import pytest

from auditor.pipeline import estimate, scan
from tests.dryrun.harness import PATIENCE, contents_of, line_of, processes_in, write
from tests.virtual.harness import PYTHON, dry_run, grid

SUBMITTING = """
    import submitit
    import torch
    import torch.distributed as dist


    def work():
        job = submitit.JobEnvironment()
        dist.init_process_group("nccl", "tcp://node-7:29631", rank=job.global_rank, world_size=job.num_tasks)
        weights = torch.ones(10).cuda()
        torch.cuda.set_device(job.local_rank)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 10).cuda())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        outputs = []
        for _ in range(50):
            output = model(torch.randn(64, 8).cuda())
            outputs.append(output)
            output.sum().backward()
            optimizer.step()
            optimizer.zero_grad()


    if __name__ == "__main__":
        executor = submitit.AutoExecutor(folder="logs/%j")
        executor.update_parameters(nodes=4, tasks_per_node=8, gpus_per_node=8, slurm_partition="large")
        executor.submit(work)
"""
# Its checks end the job with an error of their own.
ASKING = """
    import os

    import submitit


    def ask(item):
        job = submitit.JobEnvironment()
        return item, job.cluster, job.global_rank, job.local_rank, job.num_tasks, os.getenv("SLURM_PROCID")


    def fail():
        if submitit.JobEnvironment().global_rank == 1:
            raise LookupError("the task's own")


    assert "SLURM_JOB_ID" not in os.environ
    slurm = submitit.SlurmExecutor("logs", python="singularity exec image python")
    slurm.update_parameters(ntasks_per_node=1, gpus_per_node=8)
    answers = [job.result() for job in slurm.map_array(ask, "ab")]
    assert answers == [(item, "slurm", 0, 0, 1, "0") for item in "ab"], answers
    local = submitit.LocalExecutor("logs")
    local.update_parameters(tasks_per_node=4)
    answers = local.submit(ask, "c").results()
    assert answers == [("c", "local", rank, rank, 2, None) for rank in (0, 1)], answers
    slurm.update_parameters(ntasks_per_node=8)
    slurm.submit(fail)
"""
WITH_RAY = """
    import ray
    import torch
    from ray import train
    from ray.train.torch import TorchTrainer, prepare_data_loader, prepare_model


    def loop(config):
        model = prepare_model(torch.nn.Linear(8, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=config["lr"])
        samples = torch.rand(400, 8, generator=torch.Generator().manual_seed(0))
        outputs = []
        for step, batch in enumerate(prepare_data_loader(torch.utils.data.DataLoader(samples, batch_size=4))):
            output = model(batch)
            outputs.append(output)
            output.sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            train.report({"step": step})


    if __name__ == "__main__":
        ray.init(address="auto", runtime_env={"pip": ["no-such-package"], "env_vars": {"PYTHONPATH": "."}})
        scaling = train.ScalingConfig(num_workers=16, use_gpu=True, resources_per_worker={"CPU": 12, "GPU": 1})
        TorchTrainer(loop, train_loop_config={"lr": 0.1}, scaling_config=scaling).fit()
"""


def verdicts(audit):
    assert (audit.run.outcome, audit.run.steps) == ("completed", 5), f"{audit.run.reason}\n{audit.run.error}"
    return sorted((finding.rule, finding.line, finding.verdict) for finding in audit.findings)


def test_the_tasks_of_a_script_that_submits_and_leaves_are_the_ranks(tmp_path):
    script = write(tmp_path, SUBMITTING)
    before = contents_of(tmp_path)
    audit = dry_run(script)
    assert verdicts(audit) == [
        ("cuda-before-set-device", line_of(script, "weights ="), "confirmed"),
        ("unbounded-tensor-list", line_of(script, "outputs.append"), "confirmed"),
    ]
    assert "The script's count of 32 submitit tasks was overridden with 2." in audit.run.notes
    assert (contents_of(tmp_path), processes_in(tmp_path)) == (before, [])


@pytest.mark.slow
def test_one_task_stands_for_all_in_an_estimate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = write(tmp_path, SUBMITTING.replace("outputs.append(output)", "pass"))
    audit = estimate(script, devices=[16], fixes=False, python=PYTHON, timeout=PATIENCE)
    assert [(one.devices, one.answer) for one in audit.estimates] == [(16, "fits")], audit.run.error


def test_tasks_see_their_job_and_fail_with_their_own_error(tmp_path):
    script = write(tmp_path, ASKING)
    run = dry_run(script, backend="cpu").run
    assert run.reason == f"Rank 1 raised LookupError at train.py:{line_of(script, 'raise')}: the task's own"
    assert not run.withheld


def test_a_task_that_sees_one_gpu_need_not_select_it(tmp_path):
    write(tmp_path, SUBMITTING.replace("gpus_per_node=8", "slurm_gpus_per_task=1").replace(".cuda()", ".cuda(0)"))
    assert [finding.rule for finding in scan([tmp_path]).findings] == ["unbounded-tensor-list"]


@pytest.mark.parametrize(("variable", "rules"), [("SLURM_LOCALID", []), ("PMI_RANK", ["hardcoded-device"])])
def test_the_scan_knows_that_a_task_has_slurms_variables(tmp_path, variable, rules):
    source = SUBMITTING.replace("(job.local_rank)", f"(job.local_rank if '{variable}' in os.environ else 0)")
    write(tmp_path, "\n    import os" + source.replace("torch.ones(10).cuda()", "0").replace("outputs.append", "len"))
    assert [finding.rule for finding in scan([tmp_path]).findings] == rules


def test_ray_train_gets_a_cluster_of_its_own(tmp_path, monkeypatch):
    script = write(tmp_path, WITH_RAY)
    before = contents_of(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as cluster:
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{cluster.getsockname()[1]}")
        audit = dry_run(script, max_ram=5 << 30)
        cluster.setblocking(False)
        with pytest.raises(BlockingIOError):
            cluster.accept()
    assert verdicts(audit) == [("unbounded-tensor-list", line_of(script, "outputs.append"), "confirmed")]
    assert grid(audit) == {0: {0: True}, 1: {1: True}}
    assert "The script's `ScalingConfig(num_workers=16)` was overridden with 2." in audit.run.notes
    assert not audit.run.withheld
    assert (contents_of(tmp_path), processes_in(tmp_path)) == (before, [])
