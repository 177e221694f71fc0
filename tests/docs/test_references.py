"""What the pages name exists: links, anchors, files, commands, flags and settings."""

import re
import subprocess
import sys
from functools import cache

import pytest
from ruamel.yaml import YAML
from typer.main import get_command

from auditor.cli.app import app
from auditor.rule.registry import all_rules
from auditor.sources.settings import Settings, load_settings
from tests.docs.pages import PAGES, Example, anchors_of, examples_in, links_in, source_of, tokens_of
from tests.tools import CHECKOUT

AUDIT = get_command(app)
EXAMPLES = [example for page in PAGES for example in examples_in(page)]
FLAG = re.compile(r"(?<![\w-])--?[a-z][\w-]*")


def flags_of(command):
    return {"--help", *(flag for option in command.params for flag in option.opts if flag.startswith("-"))}


@cache
def flags_in_help(*command):
    return set(FLAG.findall(subprocess.check_output([sys.executable, "-m", *command, "--help"], text=True)))


def unknown_words(example):
    """The subcommands, targets, files and flags of a command that its program does not have."""
    program, first, *rest = example.words
    if first == "-m":
        first = rest.pop(0).replace(".", "/") + ".py"
    words = [first, *rest[: rest.index("--") if "--" in rest else None]]
    flags = {match[0] for word in words if " " not in word and (match := FLAG.match(word.lstrip("[")))}
    if program == "audit":
        command = AUDIT if first in flags else AUDIT.commands.get(first)
        return flags - flags_of(command) if command else {first}
    if program == "make":
        targets = re.search(r"^\.PHONY:(.*)", source_of("Makefile"), re.MULTILINE)[1].split()
        return {word for word in words if "=" not in word} - set(targets)
    if program in ("pip", "pre-commit"):
        return flags - flags_in_help(program.replace("-", "_"), first) if flags else set()
    missing = {word for word in words if "/" in word and not (CHECKOUT / word).exists()}
    if program == "pytest":
        return missing | (flags - flags_in_help("pytest"))
    # A script of ours, whose `--help` may import torch.
    return missing or {flag for flag in flags if f'"{flag}"' not in source_of(first)}


def broken(page, address):
    path, _, anchor = address.partition("#")
    target = ((CHECKOUT / page).parent / path).resolve() if path else CHECKOUT / page
    return not target.exists() or bool(anchor and anchor not in anchors_of(target))


@pytest.mark.parametrize("page", PAGES)
def test_its_commands_have_the_flags_shown(page):
    commands = [example for example in examples_in(page) if example.kind in ("command", "inline")]
    assert {str(example): unknown for example in commands if (unknown := unknown_words(example))} == {}


@pytest.mark.parametrize(
    ("command", "unknown"),
    [
        ("audit scna", "scna"),
        ("audit gpus [--form FILE]", "--form"),
        ("audit dryrun --step 3 -- --steps 3", "--step"),
        ("make coffee", "coffee"),
        ("pytest tests/gone.py", "tests/gone.py"),
        ("python benchmarks/estimates.py --fast", "--fast"),
    ],
)
def test_a_wrong_word_is_noticed(command, unknown):
    assert unknown_words(Example("docs/new.md", "command", command)) == {unknown}


@pytest.mark.parametrize("page", PAGES)
def test_its_links_and_the_files_that_it_names_exist(page):
    assert [link for link in links_in(page) if not re.match("https?:", link) and broken(page, link)] == []
    code = [token.content for token in tokens_of(source_of(page)) if token.type == "code_inline"]
    paths = [text for text in code if re.fullmatch(r"(auditor|benchmarks|docs|fixtures|tests)/[\w./-]+", text)]
    assert [path for path in paths if not (CHECKOUT / path).exists()] == []


def test_a_broken_link_is_noticed():
    assert not broken("README.md", "docs/gpus.md#a-running-job-audit-gpus")
    assert broken("README.md", "docs/gpus.md#a-running-job")
    assert broken("docs/gpus.md", "docs/gpus.md")


def test_the_readme_leads_to_every_page_and_counts_the_rules():
    assert set(PAGES) - set(links_in("README.md")) == {"README.md"}
    assert f"The scan has {sum(not rule.text.run_only for rule in all_rules().values())} rules" in source_of(
        "README.md"
    )


def test_every_flag_and_setting_is_in_the_manual():
    manual = "\n".join(map(source_of, PAGES))
    flags = {flag for command in AUDIT.commands.values() for flag in flags_of(command)} - {"--help"}
    assert flags - set(FLAG.findall(manual)) == set()
    assert [key for key in Settings.__struct_fields__ if f"| `{key}` |" not in manual] == []


@pytest.mark.parametrize("example", [one for one in EXAMPLES if one.text.startswith("[tool.audit]")], ids=str)
def test_the_settings_shown_are_accepted(example, tmp_path):
    (tmp_path / "pyproject.toml").write_text(example.text)
    assert load_settings(tmp_path) != Settings()


def test_the_hooks_shown_are_the_published_ones():
    (example,) = [one for one in EXAMPLES if one.text.startswith("repos:")]
    (repository,) = YAML(typ="safe").load(example.text)["repos"]
    published = YAML(typ="safe").load(CHECKOUT / ".pre-commit-hooks.yaml")
    assert [hook["id"] for hook in repository["hooks"]] == [hook["id"] for hook in published]
