from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.model.finding import Location
from auditor.sources.launch.bash.reader import Reader
from auditor.sources.launch.finding import find_launches
from auditor.sources.launch.launchers import SWITCHES
from auditor.sources.launch.mentioned_commands import mentions
from auditor.sources.project import Project
from auditor.sources.settings import Settings


def launches(root):
    project = Project(root, Settings())
    found = find_launches(project, project.python_files([root]))
    return [launch for each in found.values() for launch in each]


@pytest.mark.parametrize(
    ("command", "launcher", "processes"),
    [
        ("torchrun --nproc_per_node=4 train.py --lr 3", "torchrun", 4),
        ("torchrun --nproc-per-node 1 --standalone train.py", "torchrun", 1),
        ("torchrun --nproc_per_node=1 --nnodes=2 train.py", "torchrun", 2),
        ("torchrun --nproc_per_node=1 --nnodes=$N train.py", "torchrun", None),
        ("torchrun --nproc_per_node=1 --nnodes=1:4 train.py", "torchrun", None),
        ("torchrun --nproc_per_node=1 $MORE train.py", "torchrun", None),
        ("torchrun --nproc_per_node=gpu train.py", "torchrun", None),
        ("torchrun train.py --nproc_per_node=8", "torchrun", None),
        ('torchrun "${ARGS[@]}" train.py', "torchrun", None),
        ("torchrun --nproc_per_node=$(nvidia-smi -L | wc -l) train.py", "torchrun", None),
        ("torchrun --master_addr=`hostname` --nproc_per_node='2' train.py", "torchrun", 2),
        ('torchrun --nproc_per_node="2" "$(dirname "$0")/train.py"', "torchrun", 2),
        ("torchrun \\\n  --nproc_per_node 2 \\\n  ./train.py \\\n  --lr 3", "torchrun", 2),
        ("torchrun --nproc_per_node=2 -m train", "torchrun", 2),
        ("A=1 srun -N 1 /opt/bin/torchrun --nproc_per_node=8 train.py 2>&1 | tee log &", "torchrun", 8),
        ("for s in 1 2; do torchrun --nproc_per_node=2 train.py; done", "torchrun", 2),
        ("(torchrun --nproc_per_node=2 train.py)", "torchrun", 2),
        ('CMD="torchrun --nproc_per_node=2 train.py"', "torchrun", 2),
        ("srun bash -c 'torchrun --nproc_per_node=2 train.py'", "torchrun", 2),
        ("python3 -u -m torch.distributed.launch --nproc_per_node=2 --use_env train.py", "torchrun", 2),
        ("$PYTHON -m torch.distributed.run --nproc_per_node=2 train.py", "torchrun", 2),
        ("accelerate launch --multi_gpu train.py", "accelerate", None),
        ("accelerate launch --config_file a.yaml --num_processes 3 train.py", "accelerate", 3),
        ("CUDA_VISIBLE_DEVICES=0 accelerate launch train.py", "accelerate", 1),
        ("deepspeed train.py --deepspeed ds.json", "deepspeed", None),
        ("deepspeed --num_gpus=1 train.py", "deepspeed", 1),
        ("deepspeed --num_gpus -1 train.py", "deepspeed", None),
        ("deepspeed --num_gpus 8 --num_nodes 2 train.py", "deepspeed", 16),
        ("deepspeed --num_gpus 1 --hostfile hosts train.py", "deepspeed", None),
        ("deepspeed --include localhost:0,1@b:3 train.py", "deepspeed", 3),
        ("deepspeed --include worker-1 train.py", "deepspeed", None),
    ],
)
def test_a_command_gives_its_launcher_and_count(tree, command, launcher, processes):
    [launch] = launches(tree({"train.py": "", "run.sh": command + "\n"}))
    assert (launch.launcher, launch.script, launch.processes) == (launcher, "train.py", processes)


@pytest.mark.parametrize(
    "command",
    [
        "python train.py",
        "# torchrun --nproc_per_node=2 train.py",
        "pip install deepspeed accelerate && python train.py",
        "python other.py --strategy deepspeed train.py",
        "python other.py --deepspeed train.py",
        "torchrun other.py train.py",
        "torchrun $SCRIPT --config train.py",
        "torchrun pretrain.py",
        "torchrun ${STAGE}train.py",
        "torchrun /opt/another/train.py",
        "torchrun --help\npython train.py",
        "torchrun --help; python train.py",
        "accelerate config train.py",
        "my-torchrun train.py",
    ],
)
def test_look_alikes_launch_nothing(tree, command):
    assert launches(tree({"train.py": "", "run.sh": command + "\n"})) == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("job.slurm", "#SBATCH -N 1\nsrun torchrun train.py\n"),
        ("job.sbatch", b"torchrun \\\r\n  train.py\r\n"),
        ("Makefile", "all:\n\t@torchrun --nproc_per_node=$(N) $(FLAGS) train.py\n"),
        (
            "README.md",
            "Don't wait:\n```sh\n$ torchrun --nproc_per_node=<number of GPUs> [options] train.py <args>\n```",
        ),
        ("README.md", "Use `torchrun train.py` or `python other.py`."),
        ("README.md", "torchrun --nproc_per_node={N} ... \\ \n  <path>/train.py"),
        ("README.md", "torchrun path/to/train.py"),
        ("docs/use.rst", "Start it with ``torchrun train.py``, then wait."),
        ("tour.ipynb", '{"cells": [{"cell_type": "code", "source": ["!torchrun --standalone train.py"]}]}'),
        ("train.py", '"""Run with torchrun --standalone train.py."""'),
        ("train.py", '"""\ntorchrun --standalone \\\\\n  examples/train.py\n"""'),
        ("train.py", "# torchrun --standalone \\\n#     train.py\n"),
    ],
)
def test_places_that_hold_commands(tree, name, text):
    [launch] = launches(tree({"train.py": "", name: text}))
    assert (launch.script, launch.location.path) == ("train.py", name)


def test_prose_about_a_launcher_is_no_command(tree):
    assert launches(tree({"train.py": "", "README.md": "torchrun is not needed for train.py"})) == []


def test_the_location_covers_the_command_in_characters(tree):
    root = tree({"train.py": "", "run.sh": "set -e\nÉ=1 python -m torch.distributed.run \\\n  train.py é > log\n"})
    assert [launch.location for launch in launches(root)] == [Location("run.sh", 2, 5, 3, 13)]


@pytest.mark.parametrize(
    ("launching", "command", "expected"),
    [
        ("a/README.md", "torchrun main.py", ["a/main.py"]),
        ("a/scripts/run.sh", "torchrun main.py", ["a/main.py"]),
        ("a/scripts/run.sh", "torchrun ../main.py", ["a/main.py"]),
        ("a/scripts/run.sh", "torchrun b/main.py", ["b/main.py"]),
        ("c/scripts/run.sh", "torchrun main.py", ["c/src/main.py"]),
        ("c/run.sh", "torchrun $ROOT/main.py", ["c/src/main.py"]),
        ("run.sh", "cd b\ntorchrun main.py", ["b/main.py"]),
        ("run.sh", "cd a\nls\ncd ../b && torchrun main.py", ["b/main.py"]),
        ("Makefile", "x:\n\tcd a && ls\n\ttorchrun main.py", []),
        ("run.sh", "torchrun /workspace/repo/b/main.py", ["b/main.py"]),
        ("run.sh", "torchrun -m b.main", ["b/main.py"]),
        ("run.sh", "torchrun -m tool", ["tool/__main__.py"]),
        ("README.md", "torchrun main.py", []),
        ("c/other/README.md", "torchrun main.py", []),
    ],
)
def test_a_name_means_the_nearest_script(tree, launching, command, expected):
    scripts = ["a/main.py", "b/main.py", "c/src/main.py", "c/other/demo.py", "tool/__main__.py"]
    root = tree({**dict.fromkeys(scripts, ""), launching: command})
    assert [launch.script for launch in launches(root)] == expected


def test_a_script_that_was_not_asked_for_still_takes_its_own_launch(tree):
    root = tree({"main.py": "", "a/main.py": "", "a/run.sh": "torchrun main.py"})
    assert find_launches(Project(root, Settings()), [root / "main.py"]) == {root / "main.py": []}


def test_a_script_speaks_only_for_itself(tree):
    assert launches(tree({"train.py": "", "sample.py": "# sample after torchrun train.py\n"})) == []


def test_the_switches_cover_those_of_the_real_launchers():
    accelerate = pytest.importorskip("accelerate.commands.launch")
    torchrun = pytest.importorskip("torch.distributed.run")
    for launcher, parser in (
        ("torchrun", torchrun.get_args_parser()),
        ("accelerate", accelerate.launch_command_parser()),
    ):
        takes_value = {
            option.lstrip("-").replace("-", "_"): action.nargs != 0
            for action in parser._actions
            for option in action.option_strings
        }
        known = {name: name not in SWITCHES[launcher] | {"h", "help"} for name in takes_value}
        assert known == takes_value


PIECES = ["torchrun ", "deepspeed ", "-m ", "a.py", "--x", *" \n\\\"'`$(){}[]<>#=/.;|é\0", "<<", "$((", "1"]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_after_a_command_leaves_it_inside_the_text(noise):
    text = f"torchrun a.py\ntorchrun a.py {noise}"
    reader = Reader(Path(), 1000)
    commands = list(mentions(reader, Path(), reader.sources.add("", text), set()))
    assert commands[0].launch.script == "a.py"
    assert all(0 <= command.start < command.end <= len(text) for command in commands)
