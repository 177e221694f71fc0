"""A project's own commands and modules, started without the project being installed."""

import sys
from contextlib import chdir

import pytest

from auditor.model.errors import UsageError
from auditor.pipeline import dryrun, estimate, scan
from auditor.report.text.jobs import render
from auditor.sources.launch.finding import launches_in
from auditor.sources.project import Project
from auditor.sources.python.console_scripts import console_scripts
from auditor.sources.settings import Settings
from tests.dryrun.harness import PATIENCE, contents_of, line_of, write

PYPROJECT = '[project]\nname = "kit"\nversion = "0"\n[project.scripts]\nkit = "kit.cli:main"\n'
TRAINING = """
    import os

    import torch
    import torch.distributed as dist

    from .sizes import WIDTH


    def main():
        dist.init_process_group("nccl")
        scale = torch.ones(WIDTH).cuda()
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(WIDTH, WIDTH).cuda())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(50):
            model(torch.randn(2, WIDTH).cuda()).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
"""
# As the command lines of fine-tuning libraries do, it picks a script and starts one rank of it for each GPU.
FRONT_END = """
    import argparse

    import torch
    from torch.distributed.run import main as torchrun


    def main():
        parser = argparse.ArgumentParser()
        parser.add_argument("recipe")
        parser.add_argument("--nproc_per_node", default=str(torch.cuda.device_count()))
        options = parser.parse_args()
        torchrun(["--standalone", "--nproc_per_node", options.nproc_per_node, "-m", f"kit.{options.recipe}"])
"""
# It ends the job with what it was given, and needs no torch for that.
TELLING = """
    import os
    import sys

    from .sizes import WIDTH


    def main():
        sys.exit(f"{WIDTH} {sys.argv[1:]} {sorted(name for name in os.listdir() if '.' not in name)}")
"""
GUARD = '\n    if __name__ == "__main__":\n        main()\n'


def project(folder, files):
    for name, text in {"pyproject.toml": PYPROJECT, "src/kit/__init__.py": "", **files}.items():
        write(folder, text, name)
    write(folder, "WIDTH = 8\n", "src/kit/sizes.py")
    return folder


def run_in(folder, start, *script, **options):
    before = contents_of(folder)
    with chdir(folder):
        audit = start(*script, python=sys.executable, timeout=PATIENCE, **options)
    assert contents_of(folder) == before
    return audit


def told(audit):
    return audit.run.error.splitlines()[-1]


def ranks_of(audit):
    assert (audit.run.outcome, audit.run.steps) == ("completed", 5), audit.run.error
    return sorted(process.rank for process in audit.run.processes if process.role == "rank")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", PYPROJECT),
        ("pyproject.toml", '[project]\nscripts.kit = "kit.cli : main [gpu]"\nscripts.other = "numpy.f2py:main"'),
        ("pyproject.toml", '[tool.poetry.scripts]\nkit = "kit.cli:main"\n"../x" = "kit.cli:main"'),
        ("pyproject.toml", '[tool.poetry.scripts]\nkit = { reference = "kit.cli:main", type = "console" }'),
        ("setup.cfg", "[options.entry_points]\nconsole_scripts =\n  kit = kit.cli:main\npytest11 =\n  x = kit.cli:y"),
        ("setup.py", 'setup(entry_points={"console_scripts": ["kit=kit.cli:main"], "plugins": ["x=kit.cli:y"]})'),
        ("setup.py", "setup(entry_points=dict(console_scripts=[\n# 'old = kit.cli:old',\n'kit = kit.cli:main']))"),
        ("setup.py", 'setup(entry_points="""\n[console_scripts]\nkit=kit.cli:main\n[plugins]\nx=kit.cli:y\n""")'),
    ],
)
def test_where_commands_are_declared(tmp_path, name, text):
    write(tmp_path, text, name)
    file = write(tmp_path, "", "src/kit/cli.py")
    assert console_scripts(tmp_path) == {"kit": ("kit.cli", "main", file)}


@pytest.mark.parametrize("text", ["[project.scripts", "project.scripts = 1", "project.scripts.kit = [1]"])
def test_a_declaration_that_makes_no_sense_gives_no_command(tmp_path, text):
    assert console_scripts(project(tmp_path, {"pyproject.toml": text, "src/kit/cli.py": ""})) == {}


def test_a_command_is_a_job_and_its_function_is_under_a_main_guard(tmp_path):
    spawning = "import torch\n\ndef rank(index): ...\n\ndef main():\n    torch.multiprocessing.spawn(rank, nprocs=2)\n"
    files = {"src/kit/cli.py": TRAINING, "src/kit/many.py": spawning}
    audit = scan([project(tmp_path, files | {"pyproject.toml": PYPROJECT + 'many = "kit.many:main"'})])
    found = [(job.path, job.commands, job.trains, job.launcher) for job in audit.jobs]
    assert found == [("src/kit/cli.py", ["kit"], True, "torchrun"), ("src/kit/many.py", ["many"], False, "spawn")]
    assert [finding.rule for finding in audit.findings] == ["cuda-before-set-device"]
    assert "`kit`" in render(audit)


def test_a_script_with_a_way_round_its_relative_import_stays_a_script(tmp_path):
    tried = "try:\n    from . import sizes\nexcept ImportError:\n    import sizes\nprint(sizes)\n"
    files = {"src/kit/tried.py": tried, "src/kit/loose/up.py": "from .. import sizes\nprint(sizes)\n"}
    assert [job.module for job in scan([project(tmp_path, files)]).jobs] == ["kit.loose.up", None]


@pytest.mark.parametrize(
    ("line", "script"),
    [
        ("uv run kit fit", "src/kit/cli.py"),
        ("torchrun --nproc_per_node 2 --no-python kit fit", "src/kit/cli.py"),
        ("conda run -n kit python src/kit/sizes.py", "src/kit/sizes.py"),
        ("zip -r backup kit", None),
    ],
)
def test_a_shell_script_names_a_command_or_only_its_namesake(tmp_path, line, script):
    project(tmp_path, {"src/kit/cli.py": "", "run.sh": line})
    launches = launches_in(Project(tmp_path, Settings()), tmp_path / "run.sh")
    assert [launch.script for _, launch in launches] == ([script] if script else [])


def test_a_bare_dry_run_starts_the_command_as_ranks(tmp_path):
    audit = run_in(project(tmp_path, {"src/kit/cli.py": TRAINING}), dryrun, backend="virtual")
    assert ranks_of(audit) == [0, 1]
    line = line_of(tmp_path / "src/kit/cli.py", "scale =")
    assert [(one.rule, one.line, one.verdict) for one in audit.findings] == [
        ("cuda-before-set-device", line, "confirmed")
    ]


def test_an_estimate_of_a_command_knows_that_its_model_ran(tmp_path):
    audit = run_in(project(tmp_path, {"src/kit/cli.py": TRAINING}), estimate, command="kit", fixes=False)
    assert [(one.devices, one.answer) for one in audit.estimates] == [(2, "fits")], audit.run.error


def test_a_file_with_several_commands_needs_one_named(tmp_path):
    project(tmp_path, {"pyproject.toml": PYPROJECT + 'two = "kit.cli:other"', "src/kit/cli.py": TELLING})
    with pytest.raises(UsageError, match="name one with `--command`: kit, two"):
        run_in(tmp_path, dryrun)


@pytest.mark.parametrize(
    ("script", "command", "expected"),
    [
        ("src/kit/train.py", None, "8 [] ['jobs', 'src']"),
        ("src/kit/absolute.py", None, "8 [] ['jobs', 'src']"),
        (None, "python -m kit a", "8 ['a'] ['jobs', 'src']"),
        (None, "PYTHONPATH=. kit 'a b'", "8 ['a b'] ['jobs', 'src']"),
        (None, "sh jobs/replacing.sh", "8 ['c'] ['jobs', 'src']"),
        ("jobs/command.sh", None, "8 ['out/run'] ['jobs', 'out', 'src']"),
        ("jobs/module.sh", None, "8 ['d'] ['jobs', 'src']"),
    ],
)
def test_ways_to_start(tmp_path, script, command, expected):
    files = {
        "src/kit/cli.py": TELLING,
        "src/kit/train.py": TELLING + GUARD,
        "src/kit/absolute.py": TELLING.replace("from .", "from kit.") + GUARD,
        "src/kit/__main__.py": TELLING + GUARD,
        "jobs/replacing.sh": "export PYTHONPATH=src\npython -m kit c\n",
        "jobs/command.sh": 'OUT=out/run\nmkdir -p "$OUT"\nkit "$OUT"\n',
        "jobs/module.sh": "python -m kit d\n",
    }
    audit = run_in(project(tmp_path, files), dryrun, script, command=command, backend="cpu")
    assert told(audit) == expected
    # Only the probe reports this.
    assert "redirection" in audit.run.protection


@pytest.fixture
def front_end(tmp_path):
    return project(tmp_path, {"src/kit/cli.py": FRONT_END, "src/kit/tuning.py": TRAINING + GUARD})


@pytest.mark.slow
def test_devices_overrides_the_launcher_that_a_command_starts(front_end):
    audit = run_in(front_end, dryrun, command="kit tuning --nproc_per_node 8", devices=2, gpu="a100-80gb")
    assert ranks_of(audit) == [0, 1]
    assert "The command's count of 8 ranks was overridden with 2." in audit.run.notes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "devices"),
    [("kit tuning --nproc_per_node 4", 4), ("torchrun --nnodes 2 --nproc_per_node 8 -m kit.tuning", 16)],
)
def test_an_estimate_takes_its_size_from_the_command(front_end, command, devices):
    audit = run_in(front_end, estimate, command=command, fixes=False)
    assert [(one.devices, one.answer) for one in audit.estimates] == [(devices, "fits")], audit.run.error
    assert [process.rank for process in audit.run.processes if process.role == "rank"] == [0]
