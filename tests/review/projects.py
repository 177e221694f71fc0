"""Small projects with a real git history, for the tests of what is new."""

import os
import subprocess
import sysconfig
from pathlib import Path

from auditor.pipeline.scanning import scan

HEADER = """\
import os
import torch
import torch.distributed as dist
"""
SETUP = """\
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    model = torch.nn.Linear(2, 2).cuda()
"""
LOAD = '    model.load_state_dict(torch.load("last.pt"))\n'
OTHER_LOAD = LOAD.replace("last", "best")
RULE = "load-without-map-location"


def script(body=LOAD, name="main"):
    return f'{HEADER}\n\ndef {name}():\n{SETUP}{body}\n\nif __name__ == "__main__":\n    {name}()\n'


def places(audit):
    return sorted((finding.path, finding.rule) for finding in audit.findings)


class Project:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)

    def write(self, files):
        """None deletes a file."""
        for name, text in files.items():
            file = self.root / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink() if text is None else file.write_text(text)
        return self

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        done = subprocess.run(["git", *identity, *arguments], cwd=self.root, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    def commit(self, files):
        self.write(files).git("add", "-A")
        self.git("commit", "-qm", "Change", "--allow-empty")
        return self

    def branch_from(self, files):
        self.git("init", "-qb", "main")
        self.commit(files).git("checkout", "-qb", "change")
        return self

    def scan(self, *paths, **options):
        return scan([self.root / path for path in paths or ["."]], root=self.root, jobs=1, **options)

    def fingerprints(self, **options):
        return {at.path: at.fingerprint for one in self.scan(**options).findings for at in (one, *one.repeats)}

    def audit(self, *arguments, **environment):
        command = [Path(sysconfig.get_path("scripts"), "audit"), "scan", *arguments]
        done = subprocess.run(command, cwd=self.root, env=os.environ | environment, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done
