"""The scan says that a config cannot be parsed just where its real reader raises, and judges its content either way."""

import contextlib
import json
import pathlib

import hydra
import jsonargparse
import pytest
import yaml

from auditor.pipeline.scanning import scan
from tests.inputs.jobs import DEEPSPEED, HYDRA, LIGHTNING_CLI, left_out, rules_of

JSON = """{
  "train_batch_size": 8,
  "job_name": "é",
  "zero_optimization": {"stage": 1},
  "gradient_cliping": 1.0
}
"""
ACCELERATE = "# é\ncompute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nmixed_precision: bf16\n"
TRANSFORMERS = "import transformers\ntransformers.TrainingArguments('out', deepspeed='ds.json')\n"
LAUNCH = "accelerate launch --config_file conf/job.yaml train.py"
TRAINER = "# é\ntrainer:\n  devices: 2\n"

FORMS = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "cp1252": lambda text: text.encode("cp1252"),
    "tab after a colon": lambda text: text.replace(": ", ":\t").encode(),
    "tab as indentation": lambda text: text.replace("\n  ", "\n\t").encode(),
}
YAML_FORMS = FORMS | {
    "document marks": lambda text: f"---\n{text}...\n".encode(),
    "two documents": lambda text: f"{text}---\n".encode(),
    "anchor": lambda text: text.replace(":\n", ": &a\n").replace("bf16", "&a bf16").encode(),
    "repeated anchor": lambda text: text.replace(": ", ": &a ").replace(":\n", ": &a\n").encode(),
}


def deepspeed_reads(path):
    from deepspeed.runtime.config import DeepSpeedConfig

    DeepSpeedConfig(str(path))


def transformers_reads(path):
    from transformers.integrations.deepspeed import HfTrainerDeepSpeedConfig, unset_hf_deepspeed_config

    HfTrainerDeepSpeedConfig(str(path))
    unset_hf_deepspeed_config()


def accelerate_reads(path):
    from accelerate.commands.config.config_args import load_config_from_file

    load_config_from_file(str(path))


def hydra_reads(path):
    with hydra.initialize_config_dir(str(path.parent), version_base=None):
        hydra.compose(path.stem)


def jsonargparse_reads(path):
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_argument("--trainer.devices", type=int)
    parser.parse_path(path)


def raises(read, path):
    with contextlib.suppress(Exception):
        read(path)
        return False
    return True


def scanned(tree, files):
    root = tree(files)
    audit = scan([root], root=root, jobs=1)
    assert left_out(audit) == []
    return root, rules_of(audit)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("script", "read"),
    [
        (DEEPSPEED, deepspeed_reads),
        pytest.param(TRANSFORMERS, transformers_reads, marks=pytest.mark.slow),
    ],
    ids=["deepspeed", "transformers"],
)
def test_json_that_a_framework_opens(tree, script, read, form):
    root, rules = scanned(tree, {"train.py": script, "ds.json": FORMS[form](JSON)})

    assert rules == ["config-syntax"] * raises(read, root / "ds.json") + ["config-unknown-key"]


@pytest.mark.parametrize("form", ["clean", "bom", "powershell", "cp1252"])
@pytest.mark.parametrize(
    "loading",
    [
        "json.load(open('ds.json', encoding='utf-8'))",
        "json.load(open('ds.json', 'rb'))",
        "json.load(open('ds.json', encoding='utf-8-sig'))",
        "json.loads(pathlib.Path('ds.json').read_text('utf-16'))",
        "json.load(open('ds.json', 'r', -1, 'cp1252'))",
        "yaml.safe_load(open('ds.json', mode='rb'))",
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_file_that_the_script_opens(tree, monkeypatch, loading, form):
    script = f"import deepspeed, json, pathlib, yaml\ndeepspeed.initialize(model=model, config={loading})\n"
    root, rules = scanned(tree, {"train.py": script, "ds.json": FORMS[form](JSON)})
    monkeypatch.chdir(root)

    fails = raises(lambda _: eval(loading, {"json": json, "pathlib": pathlib, "yaml": yaml}), root)

    assert rules == ["config-syntax"] * fails + ["config-unknown-key"]


@pytest.mark.parametrize("form", YAML_FORMS)
@pytest.mark.parametrize(
    ("files", "text", "read"),
    [
        ({"train.py": "import accelerate\naccelerate.Accelerator()", "run.sh": LAUNCH}, ACCELERATE, accelerate_reads),
        ({"train.py": HYDRA}, TRAINER, hydra_reads),
        ({"train.py": LIGHTNING_CLI, "run.sh": "python train.py fit -c conf/job.yaml"}, TRAINER, jsonargparse_reads),
    ],
    ids=["accelerate", "hydra", "jsonargparse"],
)
def test_yaml_that_a_framework_opens(tree, files, text, read, form):
    root, rules = scanned(tree, {**files, "conf/job.yaml": YAML_FORMS[form](text)})

    assert rules == ["config-syntax"] * raises(read, root / "conf/job.yaml")


@pytest.mark.parametrize(
    ("form", "cause"),
    [("powershell", "saved as UTF-16"), ("cp1252", "not UTF-8"), ("two documents", None), ("crlf", None)],
)
def test_a_config_that_no_job_uses_is_still_judged(tree, form, cause):
    root = tree({"job.yaml": YAML_FORMS[form](f"{ACCELERATE}num_proceses: 2\n")})

    *syntax, key = scan([root], root=root, jobs=1).findings

    assert (key.rule, key.line) == ("config-unknown-key", 5)
    assert [cause in finding.message for finding in syntax] == [True] * bool(cause)
