"""Which sharding a job asks for, wherever it does."""

import textwrap

import pytest

from auditor.analysis.jobs.interpreting import analyse_job, room_to_analyse
from auditor.analysis.timeline.events.config import StrategyChosen
from auditor.analysis.timeline.events.models import Zero3Enabled
from auditor.sources.launch.finding import find_launches
from auditor.sources.project import Project
from auditor.sources.python.store import ModuleStore
from auditor.sources.settings import load_settings
from auditor.sources.versions.resolving import resolve_versions

FILES = {
    "zero3.json": '{"train_micro_batch_size_per_gpu": 1,\n"zero_optimization": {"stage": 3}}',
    "zero3.yaml": "distributed_type: DEEPSPEED\nnum_processes: 2\ndeepspeed_config:\n  zero_stage: 3",
    "by_file.yaml": "distributed_type: DEEPSPEED\ndeepspeed_config:\n  deepspeed_config_file: zero3.json",
    "fsdp.yaml": "distributed_type: FSDP\nfsdp_config:\n  fsdp_version: 2\n  auto_wrap_policy: NO_WRAP",
}
PARSED = "transformers.HfArgumentParser(transformers.TrainingArguments).parse_args_into_dataclasses()"
ACCELERATOR = "accelerate.Accelerator()"


@pytest.fixture
def timeline_of(tmp_path):
    def analyse(code, command=""):
        imports = "import accelerate, deepspeed, lightning, torch, transformers"
        script = f"{imports}\nif __name__ == '__main__':\n{textwrap.indent(code, '    ')}"
        for name, text in {**FILES, "train.py": script, "run.sh": command}.items():
            (tmp_path / name).write_text(f"{text}\n")
        project, path = Project(tmp_path, load_settings(tmp_path)), tmp_path / "train.py"
        launches = find_launches(project, [path], plain=True)[path]
        with ModuleStore(None) as store, room_to_analyse():
            return analyse_job(project, store, path, resolve_versions(tmp_path, path, ()), launches).timeline

    return analyse


@pytest.mark.parametrize(
    ("code", "command", "expected", "partitions_on_load"),
    [
        ("deepspeed.initialize(config='zero3.json')", "", ("zero", 3, "deepspeed", "zero3.json:2"), False),
        ("deepspeed.initialize(config='missing.json')", "", ("zero", None, "deepspeed", "train.py:3"), False),
        ("deepspeed.initialize(config={'train_batch_size': 1})", "", ("zero", 0, "deepspeed", "train.py:3"), False),
        (PARSED, "deepspeed train.py --deepspeed zero3.json", ("zero", 3, "transformers", "zero3.json:2"), True),
        (
            PARSED,
            "accelerate launch --config_file zero3.yaml train.py",
            ("zero", 3, "accelerate", "zero3.yaml:4"),
            True,
        ),
        (PARSED, "torchrun train.py --fsdp full_shard", ("fsdp2", None, "transformers", "run.sh:1"), False),
        (
            ACCELERATOR,
            "accelerate launch --config_file by_file.yaml train.py",
            ("zero", 3, "accelerate", "zero3.json:2"),
            True,
        ),
        (
            ACCELERATOR,
            "accelerate launch --config_file zero3.yaml --zero_stage 1 train.py",
            ("zero", 1, "accelerate", "run.sh:1"),
            False,
        ),
        (
            ACCELERATOR,
            "accelerate launch --config_file fsdp.yaml train.py",
            ("fsdp2", None, "accelerate", "fsdp.yaml:1"),
            False,
        ),
        (
            "accelerate.Accelerator(deepspeed_plugin=accelerate.DeepSpeedPlugin(zero_stage=3))",
            "",
            ("zero", 3, "accelerate", "train.py:3"),
            True,
        ),
        (
            "lightning.Trainer(strategy='deepspeed').fit(lightning.LightningModule())",
            "",
            ("zero", 2, "lightning", "train.py:3"),
            False,
        ),
        (
            "lightning.Fabric(strategy='fsdp').setup(torch.nn.Linear(1, 1))",
            "",
            ("fsdp1", None, "fabric", "train.py:3"),
            False,
        ),
    ],
)
def test_a_strategy_is_found_where_it_is_asked_for(timeline_of, code, command, expected, partitions_on_load):
    timeline = timeline_of(code, command)

    [found] = timeline.of(StrategyChosen)

    assert (found.kind, found.stage, found.reader, f"{found.asked_at.path}:{found.asked_at.line}") == expected
    assert bool(timeline.of(Zero3Enabled)) == partitions_on_load


def test_settings_have_the_launchers_names_and_their_places(timeline_of):
    [found] = timeline_of(ACCELERATOR, "accelerate launch --config_file fsdp.yaml train.py").of(StrategyChosen)

    policy = found.setting("fsdp_auto_wrap_policy")
    assert (policy.value, policy.at.line) == ("NO_WRAP", 4)


@pytest.mark.parametrize("command", ["", "accelerate launch --config_file zero3.yaml --multi_gpu train.py"])
def test_a_config_that_is_not_in_force_chooses_nothing(timeline_of, command):
    assert timeline_of(f"{ACCELERATOR}\n{PARSED}", command).of(StrategyChosen) == []
