import shutil
from pathlib import Path

import pytest

from tests.estimate.harness import LLAMA_WEIGHTS, estimated, with_config
from tests.virtual.harness import JOBS, PYTHON, Checked, checks_in, completed, dry_run


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    return folder, Checked(folder, "missing_checkpoints.py", stand_ins=True)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, cache = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", str(cache))
        patch.setenv("HF_HUB_OFFLINE", "1")
        return cache, Checked(folder, "missing_models.py", devices=1, stand_ins=True)


def named(run, kind):
    return sorted(one.name for one in run.audit.run.stand_ins if one.kind == kind)


@pytest.mark.parametrize("check", checks_in("missing_checkpoints.py"))
def test_a_missing_checkpoint(checkpoints, check):
    checkpoints[1].assert_passed(check)


def test_each_checkpoint_is_named_and_none_reaches_the_disk(checkpoints):
    folder, run = checkpoints
    files = ["base.pth", "model.safetensors", "model.safetensors.index.json", "sharded", "wrapped.bin"]
    assert named(run, "checkpoint") == [
        "FSDPSequential",
        "Sequential",
        "run/last.pt",
        *(f"weights/{name}" for name in files),
    ]
    assert named(run, "size") == ["downloaded/config.json"]
    assert {path.name for path in folder.iterdir()} == {path.name for path in JOBS.iterdir()} | {"out"}


@pytest.mark.parametrize("check", checks_in("missing_models.py"))
def test_a_missing_model(models, check):
    models[1].assert_passed(check)


def test_each_model_is_named_and_none_reaches_the_cache(models):
    cache, run = models
    assert named(run, "weights") == ["adapter", "ddpm/unet", "llama", "nobody/nothing"]
    assert named(run, "tokenizer") == ["assets/merges.txt", "assets/tokenizer.json", "assets/vocab.json", "llama"]
    assert list(cache.iterdir()) == []


def test_without_the_option_a_missing_checkpoint_is_missing(tmp_path):
    (tmp_path / "train.py").write_text("import torch\ntorch.load('base.pth')\n")
    run = dry_run(tmp_path / "train.py", devices=1).run
    assert (run.outcome, list(run.stand_ins)) == ("crashed", [])
    assert "FileNotFoundError" in run.error


@pytest.mark.parametrize(
    ("code", "outcome", "reason"),
    [
        (
            "del torch.hub.get_dir; torch.hub.load_state_dict_from_url('http://localhost/base.pth')",
            "unsupported",
            "A stand-in failed at train.py:2, which is a limit of the auditor: AttributeError",
        ),
        (
            "torch.nn.Linear(1, 1).load_state_dict(torch.load('base.pth'), strictly=True)",
            "crashed",
            "raised TypeError at train.py:2",
        ),
    ],
    ids=["a name that the release lacks", "the job's own argument"],
)
def test_an_error_in_a_stand_in_is_told_from_the_jobs(tmp_path, code, outcome, reason):
    (tmp_path / "train.py").write_text(f"import torch\n{code}\n")
    run = dry_run(tmp_path / "train.py", devices=1, backend="cpu", stand_ins=True).run
    assert (run.outcome, reason in run.reason) == (outcome, True), run.reason


@pytest.mark.slow
def test_zero_shards_the_weights_and_only_a_new_head_diverges(tmp_path):
    with_config(tmp_path, hidden_size=32, intermediate_size=64, dtype="float32", architectures=["LlamaForCausalLM"])
    script = Path(shutil.copy(JOBS / "pretrained_replicas.py", tmp_path))
    command = f"{PYTHON} -m torch.distributed.run --nproc_per_node 2 {script.name}"
    audit = completed(dry_run(script, command=command, stand_ins=True))
    [finding] = [one for one in audit.findings if one.rule == "replicas-diverge"]
    said = " ".join([finding.message, *(one.text for one in finding.evidence)])
    assert "score" in said
    assert "layers" not in said and "embed_tokens" not in said


ESTIMATED = """
import torch, transformers

tokens = transformers.AutoTokenizer.from_pretrained("model")(["some words"], return_tensors="pt").input_ids.cuda()
model = transformers.AutoModelForCausalLM.from_pretrained("model", torch_dtype="auto")
model.load_state_dict(torch.load("tuned.pt")["model"], assign=True)
optimizer = torch.optim.SGD(model.cuda().train().parameters(), lr=0.1)
for _ in range(10):
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.mark.slow
def test_an_estimate_has_the_true_size_without_the_ram(tmp_path):
    (with_config(tmp_path, vocab_size=320_000) / "train.py").write_text(ESTIMATED)
    audit = estimated(tmp_path / "train.py", devices=[1], stand_ins=True, max_ram=2 << 30)
    assert {(one.kind, one.name) for one in audit.run.stand_ins} == {
        ("tokenizer", "model"),
        ("weights", "model"),
        ("checkpoint", "tuned.pt"),
    }
    weights = LLAMA_WEIGHTS + 2 * (320_000 - 32_000) * 2048
    assert audit.estimates[0].peak.by_kind["parameters"] == pytest.approx(2 * weights, rel=0.01)
