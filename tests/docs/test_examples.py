"""Runs what each page shows, from top to bottom, in a sample project with an open pull request on a local server."""

import os
import re
import subprocess
import sys
import sysconfig
from contextlib import closing

import pytest

from tests.docs.expectations import NOT_RUN, SAMPLES, SLOW_PAGES, reason_not_to_run, status_of
from tests.docs.pages import DATA, PAGES, examples_in, missing_from, source_of
from tests.hooks.published import bare_environment
from tests.review.comments.fake_github import FakeGitHub
from tests.review.comments.fake_host import Repository
from tests.tools import CHECKOUT


def to_run(examples):
    return [example for example in examples if example.kind not in DATA and not reason_not_to_run(example)]


class Reader:
    """Someone who follows a page."""

    def __init__(self, folder, environment):
        self.folder, self.environment, self.outputs = folder, environment, []

    def follow(self, examples):
        for example in to_run(examples):
            if example.kind == "output":
                lacking = [missing_from(output, example.text) for output in self.outputs]
                assert None in lacking, f"{example}\nnothing above prints this: {lacking}"
            elif example.kind == "python":
                self.run(example, [sys.executable, "-c", example.text], 0)
            else:
                is_ours = example.kind in ("command", "inline") and example.words[0] == "audit"
                assert is_ours, f"{example}\ncannot be run here: give it a reason in tests/docs/expectations.py"
                self.run(example, ["bash", "-o", "pipefail", "-c", example.text], status_of(example))

    def run(self, example, command, status):
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, input="", capture_output=True, text=True, timeout=600
        )
        report = f"{example}\n{done.stdout}{done.stderr}"
        assert done.returncode == status, report
        # A run that crashes after a finding exits with 1 too.
        is_meant_to_fail = status == 2 or "incomplete:" in example.shown
        assert is_meant_to_fail or not re.search(r"(?m)^(error|incomplete):", done.stdout + done.stderr), report
        assert missing_from(done.stdout, example.shown) is None, report
        self.outputs.append(done.stdout)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    inherited = bare_environment(tmp_path_factory.mktemp("cache"))
    path = os.pathsep.join([sysconfig.get_path("scripts"), inherited["PATH"]])
    return inherited | {"PATH": path, "NO_PROXY": "*", "PYTHONUTF8": "1"}


@pytest.fixture
def follow(environment, tmp_path):
    def page(name, markdown):
        files = {"train.py": CHECKOUT / "fixtures/demo/train.py"}
        files |= {sample: file for sample, file in SAMPLES.items() if sample in markdown}
        repository = Repository(tmp_path / "project", environment)
        head = repository.open_change({}, {sample: file.read_text() for sample, file in files.items()})
        repository.git("update-ref", "refs/remotes/origin/main", "main")
        with closing(FakeGitHub(repository)) as github:
            reader = Reader(repository.folder, environment | github.environment(tmp_path, head))
            reader.follow(examples_in(name, markdown))
        assert github.crashes == []
        assert bool(github.inline()) == ("\naudit review audit.json\n" in markdown)

    return page


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page in SLOW_PAGES))
        for page in PAGES
        if to_run(examples_in(page))
    ],
)
def test_a_page_works_as_shown(follow, page):
    follow(page, source_of(page))


@pytest.mark.parametrize(
    ("markdown", "complaint"),
    [
        ("```sh\nmake coffee\n```", "give it a reason"),
        ("Run `make coffee` first.", "give it a reason"),
        ("```ruby\nputs 1\n```", "give it a reason"),
        ("```sh\naudit explain no-such-rule\n```", "there is no rule"),
        ("```console\n$ audit --version\ntraining-auditor 0.0\n```", "audit --version"),
        ("```python\nprint(1)\n```\n```text\n2\n```", "nothing above prints this"),
        ("```python\nfrom auditor.pipeline import scna\n```", "ImportError"),
    ],
)
def test_a_wrong_page_fails(follow, markdown, complaint):
    with pytest.raises(AssertionError, match=complaint):
        follow("docs/new.md", markdown)


def test_every_reason_is_still_needed():
    used = {reason_not_to_run(example) for page in PAGES for example in examples_in(page)}
    assert [pattern for pattern, reason in NOT_RUN.items() if reason not in used] == []
