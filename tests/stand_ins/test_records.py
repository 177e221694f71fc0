import json
import shutil
import subprocess

import pytest
from datasets.packaged_modules.json.json import Json

from tests.dryrun.harness import python_of, run_job, write
from tests.estimate.harness import estimated
from tests.virtual.harness import JOBS, PYTHON, Checked, checks_in, completed, dry_run

ALONE = {"stand_ins": True, "devices": 1, "backend": "cpu"}
SAMPLE = "x=float32[6], y=int64<5"


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file() and path.parent.name != "out" and path.suffix != ".py"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return Checked(tmp_path_factory.mktemp("records"), "missing_records.py", **ALONE)


@pytest.mark.parametrize("check", checks_in("missing_records.py"))
def test_file(files, check):
    files.assert_passed(check)


def test_each_file_is_named_with_its_columns(files):
    details = {each.name: each.detail for each in files.audit.run.stand_ins}
    assert details["tasks.json"] == "4,096 made-up records with `task`, `hint`, `reply`"
    assert details["novel.txt"] == "4,096 made-up lines"
    assert not [note for note in files.audit.run.notes if "could not" in note]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a real file, and data sets of the Hub as `datasets` and `hf download` cache them."""
    folder = tmp_path_factory.mktemp("data_sets")
    real = write(folder, json.dumps({"line": "It is here.", "year": 1999}), "real.jsonl")
    options = {"dataset_name": "cached", "config_id": "default", "hash": "0" * 40}
    Json(cache_dir=str(folder / "cache"), data_files={"train": str(real)}, **options).download_and_prepare()
    (folder / "cache/cached").rename(folder / "cache/somebody___cached")
    downloaded = folder / "home/hub/datasets--somebody--downloaded"
    write(downloaded, "0" * 40, "refs/main")
    write(downloaded, real, f"snapshots/{'0' * 40}/train.jsonl")
    return folder


@pytest.fixture(scope="module")
def data_sets(folder):
    before = files_in(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", str(folder / "home"))
        patch.setenv("HF_ENDPOINT", "http://127.0.0.1:9")
        checked = Checked(folder, "missing_data_sets.py", **ALONE)
    checked.added = {path for path in files_in(folder) - before if path.suffix != ".pyc"}
    return checked


@pytest.mark.parametrize("check", checks_in("missing_data_sets.py"))
def test_data_set(data_sets, check):
    data_sets.assert_passed(check)


def test_data_sets_are_named_and_reach_no_cache(data_sets):
    run = data_sets.audit.run
    names = {each.name for each in run.stand_ins}
    assert {"nobody/pairs small", "absent.jsonl", "prepared"} <= names
    assert not names & {"somebody/cached", "real.jsonl", "tokenized"}
    assert not [note for note in run.notes if "could not" in note]
    assert data_sets.added == set()


def test_columns_are_found_on_the_oldest_python(tmp_path):
    script = write(tmp_path, "import json\nrows = json.load(open('a.json'))\nprint([row['body'] for row in rows][0])")
    run, _ = run_job(script, stand_ins=True, python=python_of("3.10"))
    assert (run.outcome, [each.detail for each in run.stand_ins]) == (
        "completed",
        ["4,096 made-up records with `body`"],
    )


def test_nothing_is_made_up_without_the_option(tmp_path):
    run, _ = run_job(write(tmp_path, "import json; [row['text'] for row in json.load(open('train.json'))]"))
    assert (run.outcome, run.stand_ins) == ("crashed", [])


@pytest.mark.slow
def test_stated_fields_are_trained_on_and_are_the_same_in_every_process(tmp_path):
    shutil.copy(JOBS / "trains_on_records.py", script := tmp_path / "train.py")
    audit = completed(dry_run(script, sample=SAMPLE))
    assert (audit.run.steps, audit.findings) == (5, [])
    [stand_in] = estimated(script, sample=SAMPLE).run.stand_ins
    assert (stand_in.name, stand_in.true_shapes) == ("nobody/measurements", True)


def test_a_metric_that_cannot_be_fetched_scores_nothing(tmp_path, monkeypatch):
    if subprocess.run([PYTHON, "-c", "import importlib.metadata as m; m.version('evaluate')"], check=False).returncode:
        pytest.skip("`evaluate` is not installed")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_EVALUATE_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    job = """
        import evaluate
        metric = evaluate.load("glue", "mrpc")
        metric.add_batch(predictions=[1], references=[1])
        assert metric.compute()["f1"] == 0
    """
    run, _ = run_job(write(tmp_path, job), stand_ins=True, python=PYTHON)
    assert (run.outcome, [each.name for each in run.stand_ins]) == ("completed", ["the metric glue"]), run.error
