"""An error is laid to the simulation or to the estimate only when that caused it."""

import pytest

from tests.dryrun.harness import write
from tests.estimate.harness import run_estimate
from tests.virtual.harness import dry_run

slow = pytest.mark.slow
HIDDEN = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''\n"
# Stands in for a package of native CUDA code.
PACKAGE = """
    def attend(query, heads):
        if query.shape[-1] % heads:
            raise ValueError("the width is no multiple of the heads")
        raise RuntimeError("no kernel image is available for this CUDA device")
"""
ATTEND = "import flash_attn; flash_attn.attend(torch.ones(4).cuda(), {})"


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        (HIDDEN + "torch.ones(1).cuda()", "crashed"),
        pytest.param(HIDDEN + "assert torch.cuda.is_available(), 'CUDA is not available'", "crashed", marks=slow),
        pytest.param(HIDDEN + "torch.cuda.is_available() or exit('This job needs a GPU')", "crashed", marks=slow),
        pytest.param("assert torch.ones(1).is_cuda, 'the input must be a CUDA tensor'", "crashed", marks=slow),
        pytest.param("torch.batch_norm_gather_stats(*[torch.ones(2, 2)] * 5, 0.1, 0.1, 1)", "crashed", marks=slow),
        pytest.param(ATTEND.format(3), "crashed", marks=slow),
        pytest.param(ATTEND.format(2), "unsupported", marks=slow),
    ],
    ids=["hidden", "own assertion", "own exit", "own check", "on the CPU", "wrong argument", "native package"],
)
def test_on_virtual_gpus(tmp_path, monkeypatch, code, outcome):
    monkeypatch.setenv("PYTHONPATH", str(write(tmp_path, PACKAGE, "site-packages/flash_attn.py").parent))
    run = dry_run(write(tmp_path, f"import torch\n{code}\n"), devices=1).run
    assert (run.outcome, "simulated" in run.reason) == (outcome, outcome == "unsupported"), run.reason


TRAINED = """
import math, os, torch
model = torch.nn.Linear(512, 512).cuda()
scores = model(torch.randn(512, 512).cuda())
loss = scores.sum().item()
"""


@pytest.mark.parametrize(
    ("source", "blamed"),
    [
        pytest.param("import torch\nraise RuntimeError('set DATA_DIR')", False, marks=slow),
        pytest.param("import torch\nrate = 2.0\nassert rate < 1", False, marks=slow),
        (TRAINED + "if not os.path.exists('data'):\n    raise ValueError(f'no data, at a loss of {loss}')", False),
        pytest.param(TRAINED + "scores @ torch.ones(3, 3).cuda()", False, marks=slow),
        pytest.param(TRAINED + "assert scores.shape[0] == 3", False, marks=slow),
        (TRAINED + "if not scores.abs().max() > 0:\n    raise RuntimeError('the model is dead')", True),
        pytest.param(TRAINED + "scores[scores > 0].view(512, 512)", True, marks=slow),
        pytest.param(TRAINED + "hits = int((scores > 0).sum())\n1 / hits", True, marks=slow),
    ],
    ids=["no tensor", "an option", "a file", "a product", "a shape", "values", "a selection", "a count"],
)
def test_in_an_estimate(tmp_path, source, blamed):
    run = run_estimate(write(tmp_path, source)).run
    assert (run.outcome, "estimate may be the cause" in run.reason) == ("crashed", blamed), run.reason
    assert not [note for note in run.notes if "could not" in note]


def test_a_job_that_hides_its_gpus_is_told_so(tmp_path):
    run = dry_run(write(tmp_path, HIDDEN + "import torch; torch.ones(1).cuda()"), devices=1).run
    assert run.outcome == "crashed"
    assert "The job hid its own GPUs" in run.reason
