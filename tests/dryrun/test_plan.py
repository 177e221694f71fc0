"""What is decided before anything runs."""

import os
import sys
from pathlib import Path

import pytest

from auditor.dryrun.commands import command_for, script_in
from auditor.dryrun.interpreter import find_interpreter
from auditor.dryrun.plan import Request, make_plan
from auditor.model.errors import UsageError
from auditor.pipeline.scanning import scan
from tests.dryrun.harness import plan_for, write

NO_GPUS = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize(
    ("launcher", "job", "asked", "expected"),
    [
        ("plain", {}, None, ("plain", 1, False)),
        ("plain", {"multi_process": "firm"}, None, ("torchrun", 2, True)),
        ("plain", {"multi_process": "weak"}, 4, ("torchrun", 4, True)),
        ("plain", {"frameworks": ["lightning"]}, 2, ("lightning", 2, True)),
        ("lightning", {"devices": 10}, None, ("lightning", 10, False)),
        ("torchrun", {"devices": 8}, None, ("torchrun", 8, True)),
        ("spawn", {}, None, ("spawn", 2, False)),
        ("spawn", {"uses_cuda": True}, None, ("spawn", 2, True)),
    ],
)
def test_launcher_and_count(tmp_path, launcher, job, asked, expected):
    plan = plan_for(tmp_path / "train.py", launcher, job=job, devices=asked, backend="cpu")
    assert (plan.launcher, plan.devices, plan.forces_devices) == expected


def test_what_was_changed_is_said(tmp_path):
    script = tmp_path / "train.py"
    assert "ran as one process and not on 2" in plan_for(script, devices=2).notes[0]
    assert (
        "count of 8 ranks was overridden with 2" in plan_for(script, "torchrun", job={"devices": 8}, devices=2).notes[0]
    )
    fallback = plan_for(script, job={"uses_cuda": True}, environ=NO_GPUS)
    assert fallback.backend == "virtual"
    assert fallback.notes[0].startswith("The job uses CUDA, and it ran on virtual GPUs: ")


def test_nvml_without_gpus_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match="`--backend nvml` cannot be used"):
        plan_for(tmp_path / "train.py", backend="nvml", environ=NO_GPUS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "tpu"}, "no backend `tpu`"),
        ({"devices": 0}, "`--devices` must be more than 0"),
        ({"steps": -1}, "`--steps` must be more than 0"),
        ({"timeout": float("nan")}, "`--timeout` must be more than 0"),
        ({"writable": [Path("nowhere")]}, "is not a folder"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(UsageError, match=message):
        Request(**options)


def test_arguments_stay_text(tmp_path):
    def command(text):
        return command_for(plan_for(tmp_path / "-x.py", command=text, arguments=["a b", "$(id)"]), 1, tmp_path)

    assert command(None)[1:] == ["./-x.py", "a b", "$(id)"]
    assert command("python 'my train.py'") == ["python", "my train.py", "a b", "$(id)"]
    assert command("A=1 python train.py") == ["sh", "-c", "A=1 python train.py 'a b' '$(id)'"]


def test_the_script_in_a_command(tmp_path):
    script = write(tmp_path, "", "package/train.py")
    assert script_in("torchrun --nproc_per_node 2 package/train.py --config other.py", tmp_path, tmp_path) == script
    assert script_in("python -m torch.distributed.run -m package.train", tmp_path, tmp_path) == script
    assert script_in("sh start.sh", tmp_path, tmp_path) is None
    for text, message in (("python 'train.py", "no closing quotation"), (" ", "is empty")):
        with pytest.raises(UsageError, match=message):
            script_in(text, tmp_path, tmp_path)


def pretend_python(folder, answer):
    program = write(folder, f"#!/bin/sh\necho '{answer}'\n", "bin/python")
    program.chmod(0o755)
    return str(program)


def test_the_first_environment_with_torch_is_the_users(tmp_path):
    pretend_python(tmp_path / "bare", '[[3, 12, 0], null, "bare"]')
    environ = {"PATH": os.defpath, "VIRTUAL_ENV": str(tmp_path / "bare")}
    assert find_interpreter(None, tmp_path, environ).executable == sys.executable
    pretend_python(tmp_path / ".venv", '[[3, 10, 0], "2.6.0", "the project"]')
    assert find_interpreter(None, tmp_path, environ).executable == "the project"


@pytest.mark.parametrize(
    ("answer", "message"),
    [('[[3, 9, 2], null, "old"]', "is Python 3.9.2, and a dry run needs 3.10"), ("hello", "does not answer")],
)
def test_an_unusable_interpreter(tmp_path, answer, message):
    with pytest.raises(UsageError, match=message):
        find_interpreter(pretend_python(tmp_path, answer), tmp_path, os.environ)


@pytest.mark.parametrize(("arguments", "launcher"), [([], "torchrun"), (["--lr", "1", "--own-ranks"], "spawn")])
def test_a_script_whose_flag_spawns_its_ranks_gets_no_launcher(tmp_path, arguments, launcher):
    script = write(
        tmp_path,
        """
        import argparse, torch
        parser = argparse.ArgumentParser()
        parser.add_argument("--own-ranks", action="store_true")
        parser.add_argument("--lr", type=float)
        args = parser.parse_args()

        def work(index):
            torch.distributed.init_process_group("gloo")

        if args.own_ranks:
            torch.multiprocessing.spawn(work, nprocs=2)
        else:
            work(0)
        """,
    )
    [job] = scan([script], root=tmp_path).jobs
    plan = make_plan(job, Request(arguments=arguments), root=tmp_path, cwd=tmp_path, environ=os.environ)
    assert plan.launcher == launcher
