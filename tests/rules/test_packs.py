"""The third-party pack that the manual shows works as shown."""

import ast
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "writing-rules.md"
SCRIPT = """\
import torch
def teacher():
    return torch.load("teacher.pt")
teacher()
for batch in torch.utils.data.DataLoader([]):
    torch.load("other.pt")
"""


def test_an_installed_pack_reports_through_the_command(tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", MANUAL.read_text(), re.DOTALL))
    [(group, entries)] = tomllib.loads(blocks["toml"])["project"]["entry-points"].items()
    files = {
        "site/team_rules/__init__.py": "",
        "site/team_rules/load_in_loop.py": blocks["python"],
        "site/team_rules-1.dist-info/METADATA": "Name: team-rules\nVersion: 1\n",
        "site/team_rules-1.dist-info/entry_points.txt": f"[{group}]\nteam = {entries['team']}\n",
        "project/train.py": SCRIPT,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def found():
        done = subprocess.run(
            [sys.executable, "-B", "-m", "auditor", "scan", "--select", "team", "--format", "json"],
            cwd=tmp_path / "project",
            env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
            capture_output=True,
        )
        return json.loads(done.stdout)["findings"]

    assert [(one["rule"], one["line"]) for one in found()] == [("load-in-loop", 6)]

    # The cache must not outlive a change to the pack.
    (tmp_path / "site/team_rules/load_in_loop.py").write_text(blocks["python"].replace("the file again", "it anew"))
    assert "reads it anew" in str(found())


def test_no_built_in_rule_states_its_own_severity_or_confidence():
    files = (Path(__file__).parents[2] / "rules").rglob("*.py")
    keywords = [
        node.arg for file in files for node in ast.walk(ast.parse(file.read_text())) if type(node) is ast.keyword
    ]

    assert "harm" in keywords and not {"severity", "confidence"} & set(keywords)
