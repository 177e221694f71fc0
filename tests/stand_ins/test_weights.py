import pytest

from tests.virtual.harness import JOBS, Checked, checks_in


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
    files = ["base.pth", "model.safetensors", "sharded", "wrapped.bin"]
    assert named(run, "checkpoint") == ["run/last.pt", *(f"weights/{name}" for name in files)]
    assert {path.name for path in folder.iterdir()} == {path.name for path in JOBS.iterdir()} | {"out"}


@pytest.mark.parametrize("check", checks_in("missing_models.py"))
def test_a_missing_model(models, check):
    models[1].assert_passed(check)


def test_each_model_is_named_and_none_reaches_the_cache(models):
    cache, run = models
    assert named(run, "weights") == ["adapter", "ddpm/unet", "llama", "nobody/nothing"]
    assert named(run, "tokenizer") == ["assets/merges.txt", "assets/tokenizer.json", "assets/vocab.json", "llama"]
    assert list(cache.iterdir()) == []
