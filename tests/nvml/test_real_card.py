"""Tests that need one idle NVIDIA card and a CUDA build of torch. They skip elsewhere."""

import json
import os
import subprocess
import sys

import pytest

from auditor.dryrun.nvml import NvmlUnavailable, choose_gpus
from auditor.dryrun.nvml.gateway import Nvml
from auditor.pipeline.gpu_listing import gpus
from auditor.sources.nvidia_smi.table import parse_listing
from tests.nvml.machine import MIB, run_audit

pytestmark = pytest.mark.gpu

HOLDER = """
import torch
kept = torch.ones(256 << 20, dtype=torch.uint8, device="cuda")
print(torch.cuda.get_device_properties(0).uuid, flush=True)
open(0).read()
"""
JOB = """
import torch
model = torch.nn.Linear(1024, 1024).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(1000):
    optimizer.zero_grad()
    model(torch.ones(8, 1024, device="cuda")).mean().backward()
    optimizer.step()
"""


@pytest.fixture
def card():
    try:
        choice = choose_gpus(1, os.environ)
    except NvmlUnavailable as error:
        pytest.skip(error.reason)
    if subprocess.run([sys.executable, "-c", "import torch; exit(not torch.version.cuda)"]).returncode:
        pytest.skip("this build of torch has no CUDA")
    return choice


@pytest.fixture
def holder_uuid(card):
    """The UUID that CUDA gives to a process which holds 256 MiB on the card."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER], env={**os.environ, **card.environment}, **options) as holder:
        yield holder.stdout.readline().strip()


def state_of(card):
    with Nvml() as nvml:
        return next(gpu for gpu in nvml.read() if gpu.uuid == card.gpus[0].uuid)


def test_listing_opens_no_context(card):
    gpus()
    assert [holder for holder in state_of(card).holders if holder.computes] == []


def test_the_chosen_mask_leads_cuda_to_the_chosen_card(card, holder_uuid):
    assert holder_uuid
    assert card.gpus[0].uuid.endswith(holder_uuid)
    assert state_of(card).used_bytes > 256 * MIB


def test_a_card_in_use_is_not_chosen(card, holder_uuid):
    with pytest.raises(NvmlUnavailable, match="in use"):
        choose_gpus(1, {"CUDA_VISIBLE_DEVICES": card.gpus[0].uuid})


def test_nvidia_smi_and_the_library_agree(card, holder_uuid):
    state = state_of(card)
    printed = parse_listing(subprocess.check_output(["nvidia-smi"], text=True))
    (table,) = [gpu for gpu in printed.gpus if gpu.index == state.index]
    assert table.bus_id == state.bus_id
    assert {holder.pid for holder in table.holders} <= {holder.pid for holder in state.holders}
    assert abs(table.used_bytes - state.used_bytes) < 16 * MIB


def test_a_dry_run_sees_its_ranks_own_context(card, tmp_path):
    (tmp_path / "train.py").write_text(JOB)
    done = run_audit("dryrun", "train.py", "--backend", "nvml", "--devices", 1, "--format", "json", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    (use,) = [use for process in json.loads(done.stdout)["run"]["processes"] for use in process["devices"]]
    assert (use["index"], use["own"]) == (card.gpus[0].index, True)
    assert use["peak_allocated_bytes"] >= 8 * MIB
