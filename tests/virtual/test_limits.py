"""What cannot be simulated is named, and is not blamed on the job. The job's own errors still are."""

import subprocess
import sys

import pytest

from auditor.dryrun.protection import landlock
from auditor.model.errors import UsageError
from tests.dryrun.harness import plan_for, write
from tests.virtual.harness import dry_run

NO_GPUS = {"CUDA_VISIBLE_DEVICES": ""}
COMPILE = "from torch.utils.cpp_extension import load; load('scan', ['scan.cu'])"
EXTENSION = """
    import torch

    def fused_softmax(scores):
        # What native code sees.
        with torch._C.DisableTorchFunction():
            torch._check(torch._C.TensorBase.is_cuda.__get__(scores), lambda: "scores must be a CUDA tensor")
"""


@pytest.mark.parametrize(
    ("code", "outcome", "reason"),
    [
        ("torch.cuda.MemPool()", "unsupported", "`torch.cuda.MemPool` at train.py:3 cannot be simulated: it hands out"),
        ("torch.batch_norm_gather_stats(*[x] * 5, 0.1, 0.1, 1)", "unsupported", "`aten::batch_norm_gather_stats` at"),
        ("import kernels_of_mine; kernels_of_mine.fused_softmax(x)", "unsupported", "needs a real GPU"),
        (COMPILE, "unsupported", "`torch.utils.cpp_extension.load('scan')` at train.py:3 cannot be simulated"),
        ("torch.cuda.get_device_properties(0).persisting_l2_cache_size", "unsupported", "a limit of the auditor"),
        ("x @ torch.ones(3, device='cuda')", "crashed", "raised RuntimeError at train.py:3"),
        ("torch.nn.functional.cross_entropy(x.long(), x[0].long())", "crashed", "not implemented for 'Long'"),
        ("x.to(3)", "crashed", "The run presented 1 GPU; `--devices` sets that."),
    ],
    ids=["pool", "operator", "extension", "compiling", "stand-in", "own error", "own type", "ordinal"],
)
def test_how_it_ends(tmp_path, code, outcome, reason):
    write(tmp_path, EXTENSION, "kernels_of_mine.py")
    run = dry_run(write(tmp_path, f"import torch\nx = torch.ones(2, 2, device='cuda')\n{code}\n"), devices=1).run
    assert run.outcome == outcome and reason in run.reason, run.error


def test_a_refusal_that_the_job_catches_is_noted_and_an_old_card_has_its_quirks(tmp_path):
    script = write(
        tmp_path,
        """
        import torch
        assert torch.cuda.is_bf16_supported() and torch._C._cuda_hasPrimaryContext(0)
        try:
            torch.cuda.MemPool()
        except RuntimeError:
            pass
        """,
    )
    run = dry_run(script, devices=1, gpu="t4").run
    assert run.outcome == "completed", run.error
    assert any(note.startswith("`torch.cuda.MemPool` at train.py:4 cannot be simulated") for note in run.notes)


def test_a_job_that_hides_its_cuda_from_the_scan_is_started_again(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = write(tmp_path, "import torch\ngetattr(torch.ones(1), 'aduc'[::-1])()\n")
    run = dry_run(script, backend="auto", devices=1).run
    assert (run.backend, run.outcome) == ("virtual", "completed")


@pytest.mark.parametrize(
    ("uses_cuda", "asked", "backend", "card"),
    [
        (False, {}, "cpu", None),
        (True, {}, "virtual", "NVIDIA A100-SXM4-80GB"),
        (True, {"backend": "cpu"}, "cpu", None),
        (False, {"gpu": "V100-32GB"}, "virtual", "Tesla V100-SXM2-32GB"),
        (False, {"backend": "virtual", "gpu": "40GiB"}, "virtual", "NVIDIA GPU with 40 GiB"),
    ],
)
def test_the_choice_of_backend_and_card(tmp_path, uses_cuda, asked, backend, card):
    plan = plan_for(tmp_path / "train.py", job={"uses_cuda": uses_cuda}, environ=NO_GPUS, **asked)
    assert (plan.backend, plan.card and plan.card.name) == (backend, card)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"gpu": "a1000"}, "one of t4, "),
        ({"gpu": "0GiB"}, "not `0GiB`"),
        ({"gpu": "t4", "backend": "nvml"}, "has none"),
    ],
)
def test_a_card_that_cannot_be_presented(tmp_path, asked, message):
    with pytest.raises(UsageError, match=message):
        plan_for(tmp_path / "train.py", **asked)


@pytest.mark.skipif(not landlock.version(), reason="this kernel has no Landlock")
@pytest.mark.parametrize(("gpus", "opened"), [(True, "null nvidia0 alias"), (False, "null")])
def test_the_kernel_keeps_a_run_without_gpus_from_the_driver(tmp_path, gpus, opened):
    for name in ("null", "nvidia0"):
        (tmp_path / name).touch()
    (tmp_path / "alias").symlink_to("nvidia0")
    program = f"""
import contextlib, sys
from auditor.dryrun.protection import landlock
landlock.restrict_writes([], gpus={gpus}, devices=sys.argv[1])
for name in ("null", "nvidia0", "alias"):
    with contextlib.suppress(PermissionError), open(f"{{sys.argv[1]}}/{{name}}", "r+"):
        print(name)
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).split() == opened.split()


def test_a_library_that_asks_transformers_about_triton_does_without(tmp_path):
    write(tmp_path, "__version__ = '99.0'", "triton/__init__.py")
    write(tmp_path, "Name: triton\nVersion: 99.0\n", "triton-99.0.dist-info/METADATA")
    script = write(tmp_path, "from transformers.utils import is_triton_available\nassert not is_triton_available()\n")
    run = dry_run(script, devices=1).run
    assert run.outcome == "completed", run.error
    assert any(note.startswith("Transformers was told that Triton is absent") for note in run.notes)
