"""The auditor as a repository that others install from, and a project with a change to audit."""

import os
import shutil

import pytest

from tests.review.comments.fake_host import Repository
from tests.tools import CHECKOUT

PUBLISHED = ("auditor", "rules", "templates", "pyproject.toml", "README.md", "action.yml", ".pre-commit-hooks.yaml")
# What pip needs to find its index. Nothing else is inherited, least of all a CI job's addresses and tokens.
INHERITED = ("PATH", "HOME", "LD_LIBRARY_PATH", "PIP_", "XDG_", "SSL_CERT_", "REQUESTS_CA_", "HTTPS_PROXY")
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
    inherited = {name: value for name, value in os.environ.items() if name.upper().startswith(INHERITED)}
    return inherited | {
        "AUDIT_CACHE_DIR": str(tmp_path_factory.mktemp("cache")),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "PIP_COMPILE": "false",
    }


@pytest.fixture(scope="session")
def clone(tmp_path_factory, environment):
    """Made from the working tree, so that what is tested need not be committed."""
    repository = Repository(tmp_path_factory.mktemp("clone") / "training-auditor", environment)
    for name in PUBLISHED:
        if (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, repository.folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(CHECKOUT / name, repository.folder)
    repository.commit({})
    return repository.folder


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
