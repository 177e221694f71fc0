"""Help, wrong usage, and the commands that describe rules."""

import json

import pytest

from auditor import __version__
from auditor.rule.registry import all_rules


def test_version(audit):
    done = audit("--version")
    assert (done.returncode, done.stdout) == (0, f"training-auditor {__version__}\n")


def test_help_lists_the_commands_and_the_exit_status(audit):
    done = audit("--help")
    assert done.returncode == 0
    assert {"scan", "jobs", "rules", "explain"} <= {line.split()[0] for line in done.stdout.splitlines() if line}
    assert "Exit status" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage: audit"),
        (["scna"], "No such command 'scna'"),
        (["scan", "--frobnicate"], "--frobnicate"),
        (
            ["scan", "--format", "xml"],
            "`--format` takes text, json, html, markdown, sarif, github, gitlab or rdjson, not `xml`",
        ),
        (["scan", "--fail-on", "fatal"], "`--fail-on` takes error, warning, note or never, not `fatal`"),
        (["scan", "--jobs", "0"], "--jobs"),
        (["explain"], "Missing argument"),
        (["explain", "stray-contxt"], "there is no rule `stray-contxt`; did you mean `stray-context`?"),
        (["explain", "\x1b[2J"], r"there is no rule `\x1b[2J`"),
    ],
)
def test_wrong_usage_names_the_cause(audit, arguments, message):
    done = audit(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize("flag", ["--html", "--output"])
@pytest.mark.parametrize("command", ["scan", "dryrun", "estimate"])
def test_a_forgotten_file_name_does_not_cost_the_script(audit, project, command, flag):
    (project / "train.py").write_text("import torch\n")
    done = audit(command, flag, "train.py")
    assert done.returncode == 2
    assert f"`{flag}` takes the name of a file to write" in done.stderr
    assert (project / "train.py").read_text() == "import torch\n"


def test_every_format_lists_every_rule(audit):
    assert [rule["id"] for rule in json.loads(audit("rules", "--format", "json").stdout)] == list(all_rules())
    listed, reference = audit("rules").stdout, audit("rules", "--format", "markdown").stdout
    assert [line.split()[0] for line in listed.splitlines() if line.startswith("  ")] == list(all_rules())
    assert [line[3:] for line in reference.splitlines() if line.startswith("## ")] == list(all_rules())


def test_explain_gives_the_harm_both_examples_and_the_fix(audit):
    rule, done = all_rules()["stray-context"].text, audit("explain", "stray-context")
    assert done.returncode == 0
    for part in (rule.explanation, rule.bad, rule.good, rule.fix, rule.silent):
        assert " ".join(part.split()) in " ".join(done.stdout.split())
