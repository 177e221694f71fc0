"""The auditor as a repository that others install from, and a project with a change to audit."""

from contextlib import closing

import pytest

from tests.hooks.published import bare_environment, publish
from tests.hooks.runner import Job
from tests.review.comments.fake_github import FakeGitHub
from tests.review.comments.fake_host import TOKEN, Repository

TRAINING = """\
import os

import torch

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
model = torch.nn.Linear(2, 2).cuda()
model.load_state_dict(torch.load("old.pt"))
model(torch.ones(2).cuda()).sum().backward()
"""
NEW_FAULT = 'model.load_state_dict(torch.load("new.pt"))\n'
# Modules that Python, pip and the auditor's workers import, and would find in the working folder if they looked.
SHADOWED = ("venv", "pip", "sitecustomize", "multiprocessing", "pickle", "msgspec", "libcst", "auditor", "setup")


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    return bare_environment(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def clone(tmp_path_factory, environment):
    return publish(tmp_path_factory.mktemp("clone") / "training-auditor", environment)


@pytest.fixture(scope="session")
def traps():
    """Python files that leave a mark beside themselves when they are run."""
    return {f"{name}.py": "open(__file__ + '.ran', 'w').close()\n" for name in SHADOWED}


@pytest.fixture
def change(tmp_path, environment, traps):
    """`train.py` has one fault on `main`. The branch `change` adds a second, on line 10, and the traps."""
    repository = Repository(tmp_path / "project", environment)
    repository.open_change({"train.py": TRAINING}, {"train.py": TRAINING + NEW_FAULT} | traps)
    yield repository
    assert list(repository.folder.glob("*.ran")) == []


@pytest.fixture
def github(change):
    with closing(FakeGitHub(change)) as server:
        yield server
    assert server.crashes == []


@pytest.fixture
def start(installed, github, change, environment, tmp_path_factory):
    def job(event_name="pull_request", event=None, workspace=change.folder, source="lab/model"):
        temp, head = tmp_path_factory.mktemp("temp"), change.sha("change")
        ends = {"head": {"sha": head, "repo": {"full_name": source}}, "base": {"sha": change.sha("main")}}
        pull = {"pull_request": {"number": 7, **ends}}
        runner = environment | github.environment(temp, head)
        # A workflow's token is in the `github` context, not in the environment.
        del runner["GITHUB_TOKEN"]
        context = {"event_name": event_name, "event": pull if event is None else event, "token": TOKEN}
        return Job(workspace, temp, runner, context, dict(installed))

    return job
