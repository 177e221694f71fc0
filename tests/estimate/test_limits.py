"""What an estimate cannot know is named, and never passes for a fit."""

import subprocess
import sys

import pytest

from tests.dryrun.harness import line_of, write
from tests.estimate.harness import estimated, run_estimate, with_config
from tests.virtual.harness import PYTHON


def command(folder, *arguments):
    words = [sys.executable, "-m", "auditor", "estimate", "train.py", "--root=.", f"--python={PYTHON}", *arguments]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)


def test_shapes_that_depend_on_values_and_a_job_that_never_steps(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "garbage_collection_threshold:0.5")
    script = write(tmp_path, "import torch\nscores = torch.randn(4096, 4096).cuda()\nscores[scores > 0].sum()")
    shape, steps, setting = estimated(script).estimates[0].doubts
    assert f"train.py:{line_of(script, 'sum')} depends on values" in shape
    assert "no optimizer step" in steps and "garbage_collection_threshold" in setting


def test_a_quantised_model_is_unsupported(tmp_path):
    with_config(tmp_path, quantization_config={"quant_method": "gptq", "bits": 4})
    write(tmp_path, "from transformers import AutoModel\nAutoModel.from_pretrained('model')")
    done = command(tmp_path)
    assert done.returncode == 3 and "the model is quantised" in done.stdout
    assert "fits" not in done.stdout and "own error" not in done.stdout


def test_a_job_that_uses_no_gpu_has_no_figure(tmp_path):
    audit = run_estimate(write(tmp_path, "import torch\ntorch.ones(4)"))
    assert (audit.run.outcome, audit.estimates[0].answer) == ("unsupported", None)
    assert "no tensor on a GPU" in audit.run.reason


def test_a_job_that_does_not_fit_exits_with_1_and_writes_its_page(tmp_path):
    write(tmp_path, "import torch\nweights = torch.empty(200, 1 << 30, dtype=torch.bfloat16, device='cuda')")
    done = command(tmp_path, "--gpu=h200", "--max-ram=1GiB")
    assert done.returncode == 1 and "error[exceeds-gpu-memory]" in done.stdout and "400.0 GiB" in done.stdout
    assert "does not fit" in (tmp_path / "audit.html").read_text()


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--devices=2,many", "not `many`"), ("--devices=0", "not 0"), ("--gpu=h9000", "not `h9000`")],
)
def test_a_wrong_option_is_named(tmp_path, option, cause):
    write(tmp_path, "import torch")
    done = command(tmp_path, option)
    assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr
