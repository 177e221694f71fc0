"""A CI job that audits the checkout and reviews it, and the training scripts that the tests change."""

import os
import subprocess
import sysconfig
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import pytest

from auditor.model.audit import Audit
from auditor.pipeline.reviewing import review
from auditor.pipeline.scanning import scan
from tests.review.comments.fake_github import FakeGitHub
from tests.review.comments.fake_gitlab import FakeGitLab

only_github = pytest.mark.parametrize("host", [FakeGitHub], ids=["github"], indirect=True)
only_gitlab = pytest.mark.parametrize("host", [FakeGitLab], ids=["gitlab"], indirect=True)

CLEAN = """\
import os

import torch
import torch.distributed as dist


def main():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    model = torch.nn.Linear(2, 2).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(10):
        optimizer.zero_grad()
        model(torch.ones(2).cuda()).sum().backward()
        optimizer.step()
    dist.barrier()
    dist.destroy_process_group()
    if os.environ["RANK"] == "0":
        for name in ("last", "best", os.environ["RUN"]):
            torch.save(model.state_dict(), name + ".pt")


if __name__ == "__main__":
    main()
"""
LOAD_LINE = 11


def loading(*names, arguments=""):
    loads = "".join(f'    model.load_state_dict(torch.load("{name}.pt"{arguments}))\n' for name in names)
    return CLEAN.replace("    optimizer = ", f"{loads}    optimizer = ")


BUGGY = loading("last")
FIXED = loading("last", arguments=', map_location="cpu"')
TWO_BUGS = loading("last", "best")


def is_fixed(comment):
    return "**Fixed.**" in comment.body


@cache
def _scanned(files):
    with TemporaryDirectory() as folder:
        for name, data in files:
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(data)
        return msgspec.json.encode(scan([folder], root=folder, jobs=1))


class Job:
    def __init__(self, host, folder):
        self.host, self.folder, self.repository = host, folder, host.repository
        self.file = folder / "audit.json"

    def open(self, script=BUGGY):
        return self.repository.open_change({"train.py": CLEAN}, {"train.py": script})

    def audit(self):
        """A real scan of the checkout's Python files, made once for each content."""
        root = self.repository.folder
        files = tuple((str(path.relative_to(root)), path.read_bytes()) for path in sorted(root.rglob("*.py")))
        audit = msgspec.json.decode(_scanned(files), type=Audit)
        audit.commit = self.repository.sha("HEAD")
        return audit

    def environment(self, **options):
        return self.host.environment(self.folder, self.host.head(), **options)

    def review(self, audit=None, environment=None, **options):
        self.file.write_bytes(msgspec.json.encode(audit or self.audit()))
        return review(self.file, environment or self.environment(), sleep=self.host.sleep, **options)

    def writes_of_a_review(self, audit=None):
        before = len(self.host.accepted_writes)
        self.review(audit)
        return self.host.accepted_writes[before:]

    def command(self, *arguments, environment=None):
        done = subprocess.run(
            [Path(sysconfig.get_path("scripts"), "audit"), *map(str, arguments)],
            cwd=self.repository.folder,
            env=os.environ | (self.environment() if environment is None else environment),
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
        assert "Traceback" not in done.stderr
        assert "internal error" not in done.stderr
        return done
