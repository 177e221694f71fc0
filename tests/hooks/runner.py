"""Runs the shell steps of action.yml as the GitHub runner does. It knows only the expressions that they use."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from ruamel.yaml import YAML

from tests.tools import CHECKOUT


def read(name):
    return YAML(typ="safe").load(CHECKOUT / name)


ACTION = read("action.yml")


def inputs_in(workflow):
    (job,) = read(f"examples/github/{workflow}")["jobs"].values()
    return next(step.get("with", {}) for step in job["steps"] if step["uses"].startswith("OWNER/"))


def evaluate(expression, context):
    if "||" in expression:
        return next(filter(None, (evaluate(part, context) for part in expression.split("||"))), "")
    if comparison := re.fullmatch(r"\s*(\S+) ([=!])= '(.*)'\s*", expression):
        name, operator, literal = comparison.groups()
        return (evaluate(name, context) == literal) == (operator == "=")
    assert re.fullmatch(r"[\w.-]+", expression.strip()), expression
    value = context
    for key in expression.strip().split("."):
        value = value.get(key, "") if isinstance(value, dict) else ""
    return value


def expand(value, context):
    if isinstance(value, bool):
        return json.dumps(value)
    return re.sub(r"\$\{\{(.*?)\}\}", lambda match: expand(evaluate(match[1], context), context), str(value))


@dataclass
class Job:
    workspace: Path
    temp: Path
    environment: dict
    github: dict
    # By step id. A step that has its outputs already is not run again.
    steps: dict = field(default_factory=lambda: {"python": {"outputs": {"python-path": sys.executable}}})
    log: str = ""

    @property
    def context(self):
        return {"github": self.github, "runner": {"temp": str(self.temp)}, "steps": self.steps}

    @property
    def summary(self):
        return (self.temp / "summary.md").read_text()

    def use_action(self, inputs=None, *, until=None):
        """The exit status of the first step that fails, else 0."""
        given = {name: spec["default"] for name, spec in ACTION["inputs"].items()} | (inputs or {})
        assert given.keys() == ACTION["inputs"].keys()
        context = self.context | {"inputs": {name: expand(value, self.context) for name, value in given.items()}}
        for step in ACTION["runs"]["steps"]:
            wanted = step.get("id") not in self.steps and ("if" not in step or evaluate(step["if"], context))
            if wanted and (status := self.run(step, context)):
                return status
            if until and step.get("id") == until:
                break
        return 0

    def run(self, step, context):
        assert step["shell"] == "bash"
        outputs, event = self.temp / "outputs", self.temp / "event.json"
        outputs.write_text("")
        event.write_text(json.dumps(self.github["event"]))
        runner = {
            "GITHUB_EVENT_NAME": self.github["event_name"],
            "GITHUB_EVENT_PATH": str(event),
            "GITHUB_OUTPUT": str(outputs),
            "GITHUB_STEP_SUMMARY": str(self.temp / "summary.md"),
            "RUNNER_TEMP": str(self.temp),
        }
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=self.workspace,
            env=self.environment | runner | {name: expand(value, context) for name, value in step["env"].items()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        self.log += done.stdout + done.stderr
        if "id" in step:
            self.steps[step["id"]] = {"outputs": dict(line.split("=", 1) for line in outputs.read_text().splitlines())}
        return done.returncode
