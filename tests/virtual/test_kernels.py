"""Native kernels run as their plain equivalents, and are named. An estimate never counts an equivalent's memory."""

import subprocess

import pytest

from tests.dryrun.harness import write
from tests.estimate.harness import run_estimate
from tests.virtual.harness import PYTHON, Checked, checks_in, completed, dry_run

slow = pytest.mark.slow
HAS_PACKAGES = "import importlib.util as u; assert all(map(u.find_spec, ['triton', 'liger_kernel', 'bitsandbytes']))"


def names_in(audit):
    return {each.name for each in completed(audit).run.stand_ins if each.kind == "kernel"}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return Checked(tmp_path_factory.mktemp("plain"), "plain_kernels.py", devices=1)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    if subprocess.run([PYTHON, "-c", HAS_PACKAGES], capture_output=True).returncode:
        pytest.skip("the job's Python lacks Triton, Liger or bitsandbytes")
    return Checked(tmp_path_factory.mktemp("installed"), "installed_kernels.py", devices=1)


@pytest.mark.parametrize("check", checks_in("plain_kernels.py"))
def test_with_no_package(plain, check):
    plain.assert_passed(check)


def test_each_equivalent_is_named(plain):
    assert names_in(plain.audit) >= {
        "flash-attn",
        "flash_attn.layers.rotary",
        "xformers.ops.memory_efficient_attention",
        "apex.optimizers.FusedAdam",
        "flex_attention",
        "torch.cuda.CUDAGraph",
    }


@pytest.mark.parametrize("check", checks_in("installed_kernels.py"))
def test_with_packages(installed, check):
    installed.assert_passed(check)


def test_each_package_is_named(installed):
    triton = {"add_double_and_sum", "in_assembly"}
    assert names_in(installed.audit) == {*triton, "liger_kernel", "bitsandbytes", "torch.cuda.CUDAGraph"}


GRAPHED = """
    import torch
    from flash_attn import flash_attn_func
    from flash_attn.bert_padding import native_free

    model = torch.nn.Linear(8, 8).cuda()
    optimizer, batch = torch.optim.SGD(model.parameters(), 0.1), torch.zeros(1, 4, 2, 8).cuda()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        flash_attn_func(model(batch), batch, batch).square().sum().backward()
        optimizer.step()
    while native_free():
        batch.copy_(torch.randn(1, 4, 2, 8))
        graph.replay()
"""
INSTALLED = {
    "__init__.py": "from .flash_attn_interface import flash_attn_func",
    "flash_attn_interface.py": "def flash_attn_func(q, k, v): raise RuntimeError('q must be on CUDA')",
    "bert_padding.py": "def native_free(): return True",
}


def test_replays_count_as_steps_and_an_installed_package_loses_only_its_kernels(tmp_path, monkeypatch):
    for name, source in INSTALLED.items():
        write(tmp_path, source, f"site-packages/flash_attn/{name}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    audit = dry_run(write(tmp_path, GRAPHED), devices=1)
    assert names_in(audit) == {"flash-attn", "torch.cuda.CUDAGraph"}
    assert (audit.run.steps, audit.findings) == (5, [])


@pytest.mark.parametrize(
    ("use", "outcome"), [("flash_attn_func()", "unsupported"), pytest.param("attend()", "crashed", marks=slow)]
)
def test_a_job_that_needs_a_package_after_catching_its_import(tmp_path, use, outcome):
    source = f"try:\n    from flash_attn import flash_attn_func\nexcept ImportError:\n    pass\n{use}\n"
    run = dry_run(write(tmp_path, source), devices=1).run
    assert (run.outcome, run.reason.startswith("`flash_attn` at train.py:5")) == (outcome, outcome == "unsupported")


ATTENTION = """
    import torch
    from flash_attn import flash_attn_func
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 4096, 4096, device="cuda")
    x = torch.randn(1, 32, 4096, 128, device="cuda", dtype=torch.bfloat16, requires_grad=True)

    def peak(attend):
        x.grad = None
        torch.cuda.reset_peak_memory_stats()
        attend(x).sum().backward()
        return torch.cuda.max_memory_allocated()

    fused = peak(lambda x: torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True))
    assert peak(lambda x: flex_attention(x, x, x, block_mask=mask)) > 10 * fused
    assert 0.8 < peak(lambda x: torch.compile(flex_attention)(x, x, x, block_mask=mask)) / fused < 1.2
    assert 0.8 < peak(lambda x: flash_attn_func(*[x.transpose(1, 2)] * 3, softcap=30.0)) / fused < 1.2
    torch.cuda.CUDAGraph()
"""


@slow
def test_an_estimate_counts_fused_attention_and_refuses_the_rest(tmp_path):
    run = run_estimate(write(tmp_path, ATTENTION), max_ram=2 << 30).run
    assert run.outcome == "unsupported" and run.reason.startswith("`torch.cuda.CUDAGraph` at"), run.error
