"""What the launch rules claim, against Lightning itself."""

import itertools
import os
from unittest import mock

import pytest

from auditor.pipeline.scanning import scan

SCRIPT = """\
import argparse
import lightning

parser = argparse.ArgumentParser()
for name in ("--devices", "--nodes", "--strategy"):
    parser.add_argument(name)
args = parser.parse_args()
trainer = lightning.Trainer(accelerator="cpu", devices=args.devices, num_nodes=args.nodes, strategy=args.strategy)
trainer.fit(lightning.LightningModule())
"""
TASK = {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
WORKER = {"TORCHELASTIC_RUN_ID": "1", "RANK": "0", "LOCAL_RANK": "0", "GROUP_RANK": "0"}


def slurm(nodes, tasks, each=None, **more):
    per_node = {"SLURM_NTASKS_PER_NODE": str(each)} if each else {}
    return {**TASK, "SLURM_NNODES": str(nodes), "SLURM_NTASKS": str(tasks), **per_node, **more}


# The start of each script, and the variables that its processes get.
STARTS = {
    "#SBATCH --ntasks-per-node=1\nsrun python": slurm(1, 1, 1),
    "#SBATCH --ntasks-per-node=2\nsrun python": slurm(1, 2, 2),
    "#SBATCH --nodes=2 --ntasks-per-node=2\nsrun python": slurm(2, 4, 2),
    "#SBATCH --nodes=2\nsrun python": slurm(2, 2),
    "#SBATCH --ntasks=2\nsrun python": slurm(1, 2),
    "#SBATCH --ntasks=1\nsrun python": slurm(1, 1),
    "#SBATCH --ntasks-per-node=1\npython": slurm(1, 1, 1),
    "#SBATCH --ntasks-per-node=1\nsrun torchrun --nproc_per_node=2": {**slurm(1, 1, 1), **WORKER, "WORLD_SIZE": "2"},
    "torchrun --nnodes=2 --nproc_per_node=2": {**WORKER, "WORLD_SIZE": "4"},
}
CASES = list(itertools.product(STARTS, (1, 2), (1, 2), ("auto", "ddp")))


def lightning_refuses(variables, devices, nodes, strategy):
    lightning = pytest.importorskip("lightning")
    with mock.patch.dict(os.environ, variables):
        try:
            trainer = lightning.Trainer(accelerator="cpu", devices=devices, num_nodes=nodes, strategy=strategy)
            assert (
                trainer.strategy.launcher is None or trainer.strategy.cluster_environment.creates_processes_externally
            )
            if trainer.strategy.launcher:
                trainer.strategy.launcher.launch(lambda: None)
        except (ValueError, RuntimeError) as error:
            assert "You set" in str(error)
            return True
    return False


def test_an_error_is_reported_just_where_lightning_raises_one(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    for number, (start, devices, nodes, strategy) in enumerate(CASES):
        flags = f"--devices {devices} --nodes {nodes} --strategy {strategy}"
        (tmp_path / f"{number}.slurm").write_text(f"#!/bin/bash\n{start} train.py {flags}\n")

    findings = scan([tmp_path / "train.py"], root=tmp_path, jobs=1, merge=False).findings

    errors = {finding.path for finding in findings if finding.severity == "error"}
    reported = [case for number, case in enumerate(CASES) if f"{number}.slurm" in errors]
    refused = [case for case in CASES if lightning_refuses(STARTS[case[0]], *case[1:])]
    assert 0 < len(refused) < len(CASES)
    assert set(reported) ^ set(refused) == set()
