"""Jobs that the settings name, run as real processes. Most only report how they were started, and need no torch."""

import json
import os
import sys
from contextlib import chdir

import pytest

from auditor.dryrun.host_memory import default_cap
from auditor.pipeline import UsageError, dryrun, estimate, load_audit, render
from auditor.report import FORMATS
from tests.dryrun.harness import contents_of, write

# It fails, so that the audit has what it printed.
TELL = """
import json, os, sys
orders = json.load(open(os.environ["AUDIT_PROBE"]))
told = {key: orders[key] for key in ("stand_ins", "sample", "ram_bytes", "steps")}
print(json.dumps(told | {"cwd": os.path.basename(os.getcwd()), "args": sys.argv[1:]}), flush=True)
os._exit(1)
"""
LOOP = """
import torch

kept = []


def train(steps):
    model = torch.nn.Linear(64, 64)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        output = model(torch.randn(64, 64))
        output.sum().backward()
        optimizer.step()
        kept.append(output.detach())
"""
SAMPLE = "float32[3]"


def told(run):
    return json.loads(run.error.splitlines()[-1])


def settle(project, settings, **scripts):
    write(project, settings, "audit.toml")
    for name, source in ({"tell": TELL} | scripts).items():
        write(project, source, f"{name}.py")


@pytest.fixture(autouse=True)
def in_the_project(project):
    with chdir(project):
        yield


def test_a_bare_dry_run_gives_one_audit_of_every_job(audit, project, tmp_path):
    settings = """
        [jobs.early]
        script = "train.py"
        args = ["--fail"]
        [jobs.full]
        command = "python train.py"
        steps = 4
        [jobs.gone]
        script = "gone.py"
    """
    train = "import os, sys\nif '--fail' in sys.argv:\n    os._exit(9)\nimport loop\nloop.train(1000)\n"
    settle(project, settings, train=train, loop=LOOP)
    before, file = contents_of(project), tmp_path / "audit.json"
    done = audit("dryrun", "--format", "json", "--output", file, "--html", tmp_path / "audit.html")
    assert done.returncode == 1, done.stderr
    assert contents_of(project) == before

    saved = load_audit(file)
    assert [(run.job, run.outcome, run.steps) for run in saved.runs] == [
        ("early", "crashed", 0),
        ("full", "completed", 4),
    ]
    assert saved.run == saved.runs[0]
    assert [(each.rule, each.verdict, each.job) for each in saved.findings] == [
        ("unbounded-tensor-list", "confirmed", "full")
    ]
    assert saved.exit_status("never") == 3
    for format in set(FORMATS) - {"json", "html"}:
        report = render(saved, format).replace("`", "")
        for text in ("job early crashed", "in the job full", "completed 4 steps", "job gone was not run"):
            assert text in report, format


def test_a_job_that_cannot_start_fails_the_others_status_and_alone_is_wrong_usage(audit, project):
    settle(project, "[jobs.fine]\nscript = 'fine.py'\n[jobs.lost]\nscript = 'fine.py'\nfolder = 'lost'", fine="pass")
    assert dryrun(jobs=["fine"]).exit_status() == 0
    assert dryrun().exit_status() == 3
    done = audit("dryrun", "lost")
    assert (done.returncode, done.stdout) == (2, "")
    assert "the job `lost` was not run: there is no folder `lost`" in done.stderr


def test_the_command_line_wins_over_the_job_and_the_job_over_the_project(audit, project):
    settings = f"""
        sample = "{SAMPLE}"
        [jobs.inherits]
        script = "../tell.py"
        folder = "sub"
        args = ["--lr", "1 2"]
        steps = 7
        max-ram = "900TiB"
        gpu = "t4"
        [jobs.declines]
        script = "tell.py"
        stand-ins = false
        max-ram = "1GiB"
    """
    settle(project, settings)
    (project / "sub").mkdir()
    inherits, declines = map(told, dryrun(backend="cpu").runs)
    assert inherits.pop("ram_bytes") < 2 * default_cap()
    assert inherits == {"stand_ins": True, "sample": SAMPLE, "steps": 7, "cwd": "sub", "args": ["--lr", "1 2"]}
    assert declines == {
        "stand_ins": False,
        "sample": None,
        "ram_bytes": 2**30,
        "steps": 5,
        "cwd": "project",
        "args": [],
    }
    assert project.samefile(".")

    python = os.path.relpath(sys.executable, project)
    options = ["--no-stand-ins", "--steps", "5", "--backend", "cpu", "--python", python, "--writable", "sub"]
    done = audit("dryrun", "inherits", *options, "--format", "json", "--output", "audit.json", "--", "--more")
    assert done.returncode == 3, done.stderr
    overridden = told(load_audit("audit.json").run)
    assert [overridden[key] for key in ("stand_ins", "sample", "steps")] == [False, None, 5]
    assert overridden["args"] == ["--lr", "1 2", "--more"]


def test_the_projects_stand_ins_apply_to_a_script_and_to_an_estimate(project):
    settle(
        project, "stand-ins = true\n[jobs.big]\nscript = 'tell.py'\nargs = ['--big']\nbackend = 'cpu'\nresume = true"
    )
    assert told(dryrun("tell.py").run)["stand_ins"]
    assert not told(estimate("tell.py", stand_ins=False).run)["stand_ins"]
    run = estimate("big").run
    assert (run.job, told(run)["stand_ins"], told(run)["args"], told(run)["steps"]) == ("big", True, ["--big"], 3)


def test_the_runs_of_a_fix_take_the_projects_stand_ins(audit, project):
    train = """
        import json, os
        if path := os.environ.get("AUDIT_PROBE"):
            raise ValueError(f"stand-ins: {json.load(open(path))['stand_ins']}")
        import torch
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        torch.distributed.init_process_group("nccl")
        model = torch.nn.Linear(2, 2).cuda()
        model.load_state_dict(torch.load("old.pt"))
        model(torch.ones(2).cuda()).sum().backward()
    """
    settle(project, "stand-ins = true", train=train)
    fix = ("fix", "train.py", "--unsafe", "--verify", "--backend", "cpu", "--command", "python train.py")
    assert "stand-ins: True" in audit(*fix).stdout
    assert "stand-ins: False" in audit(*fix, "--no-stand-ins").stdout


def test_an_interrupt_keeps_later_jobs_from_starting(audit, project):
    stop = """
        import os, signal, time
        import psutil
        os.kill(next(each.pid for each in psutil.Process().parents() if "dryrun" in each.cmdline()), signal.SIGINT)
        time.sleep(100)
    """
    settle(project, "[jobs.first]\nscript = 'stop.py'\n[jobs.second]\nscript = 'tell.py'", stop=stop)
    done = audit("dryrun")
    assert done.returncode == 3
    assert "was interrupted" in done.stdout
    assert "An interrupt came before the job `second` could start" in done.stdout


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: dryrun("trian"), "have no job `trian`; did you mean `train`"),
        (lambda: dryrun(jobs=["x"]), "the jobs are train, tune"),
        (lambda: dryrun("tell.py", jobs=["train"]), "cannot be given too"),
        (lambda: dryrun(arguments=["--lr"]), "are for one job"),
        (lambda: dryrun(steps=0), "`--steps` must be more than 0"),
        (lambda: dryrun("train", stand_ins=False, sample=SAMPLE), "cannot be combined"),
        (estimate, "name one of train, tune"),
    ],
)
def test_a_wrong_choice_is_explained(project, call, cause):
    settle(project, "[jobs.train]\nscript = 'tell.py'\n[jobs.tune]\nscript = 'tell.py'")
    with pytest.raises(UsageError, match=cause):
        call()


def test_audit_jobs_lists_them(audit, project):
    settle(project, "[jobs.train]\nscript = 'tell.py'\nargs = ['a b']\nstand-ins = true\n[jobs.tune]\ncommand = 'x'")
    assert audit("jobs", "--names").stdout == "train\ntune\n"
    listed = " ".join(audit("jobs").stdout.split())
    assert "`audit dryrun train` runs it script tell.py args 'a b' stand-ins true tune:" in listed
    assert json.loads(audit("jobs", "--format", "json").stdout)["named_jobs"][1] == {"name": "tune", "command": "x"}
