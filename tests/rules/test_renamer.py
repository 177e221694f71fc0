"""The renaming benchmark means something only if its renamer changes names and nothing else."""

import runpy
import subprocess
import sys
from pathlib import Path

RENAMER = Path(__file__).parents[2] / "benchmarks" / "renamer.py"
FILES = {
    "helpers.py": """\
import json

scale = 3


class Encoder(json.JSONEncoder):
    def default(self, value):
        return sorted(value)


class Worker:
    def __init__(self, rank, offset=scale):
        self.rank, self.looked_up = rank + offset, 7

    def is_leader(self):
        return self.rank == 0
""",
    "train.py": """\
import helpers
from helpers import Encoder, Worker

loss = Worker(-1, offset=1)
print(f"{loss.is_leader()}", getattr(loss, "looked_up"), helpers.scale, Encoder().encode({2, 1}))
""",
}


def test_a_renamed_project_does_the_same_on_the_same_lines(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    runpy.run_path(str(RENAMER))["rename_project"](tmp_path)

    renamed = "".join((tmp_path / name).read_text() for name in FILES)
    assert [name for name in ("rank", "is_leader", "loss") if name in renamed] == []
    assert renamed.count("\n") == "".join(FILES.values()).count("\n")
    done = subprocess.run([sys.executable, "train.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "True 7 3 [1, 2]\n"
