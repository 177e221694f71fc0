"""An estimate keeps for the backward pass what CUDA's kernels keep."""

import json
from pathlib import Path

import pytest

from auditor.model.units import MIB
from tests.dryrun.harness import write
from tests.estimate.harness import estimated

KEEPING = """
import json
import torch
from torch.nn import functional

def kept_by(function, *shape, dtype):
    given = torch.empty(shape, dtype=dtype, device="cuda", requires_grad=True)
    function(given)
    before = torch.cuda.memory_allocated()
    result = function(given)
    return torch.cuda.memory_allocated() - before - result.nbytes

def attend(heads):
    return functional.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.1)

torch.ones(8, 8, device="cuda") @ torch.ones(8, 8, device="cuda")
kept = {
    "workspace": torch.cuda.memory_allocated(),
    "dropout": kept_by(functional.dropout, 1024, 1024, dtype=torch.float32),
    "attention in fp16": kept_by(attend, 1, 8, 2048, 64, dtype=torch.float16),
    "attention in bf16": kept_by(attend, 1, 8, 2048, 64, dtype=torch.bfloat16),
}
with open("out/kept.json", "w") as file:
    json.dump(kept, file)
"""
SCORES = 8 * 2048 * 2048


def kept_on(folder, **options):
    (folder / "out").mkdir()
    estimated(write(folder, KEEPING), writable=[Path("out")], **options)
    return json.loads((folder / "out/kept.json").read_text())


@pytest.mark.parametrize(("gpu", "workspace", "fuses_bf16"), [("t4", 8.125, False), ("h100-80gb", 32, True)])
def test_the_card_decides(tmp_path, gpu, workspace, fuses_bf16):
    kept = kept_on(tmp_path, gpu=gpu)
    assert (kept["workspace"], kept["dropout"]) == (workspace * MIB, MIB)
    assert kept["attention in fp16"] < MIB
    assert kept["attention in bf16"] < MIB if fuses_bf16 else kept["attention in bf16"] > 4 * SCORES


def test_without_corrections_it_is_what_the_cpu_keeps(tmp_path):
    kept = kept_on(tmp_path, gpu="h100-80gb", corrections=False)
    assert (kept["workspace"], kept["dropout"]) == (0, 4 * MIB)
    assert kept["attention in fp16"] > 4 * SCORES
