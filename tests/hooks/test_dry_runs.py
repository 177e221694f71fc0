"""When the action and the GitLab job run a project's named jobs, and what they then post."""

import json
import os
import subprocess
import sysconfig
from contextlib import closing
from pathlib import Path

import pytest

from auditor.pipeline import load_audit
from tests.hooks.runner import inputs_in, read
from tests.review.comments.fake_gitlab import FakeGitLab
from tests.review.comments.fake_host import TOKEN, Repository

PROGRAMS = sysconfig.get_path("scripts")
SETTINGS = "[jobs.small]\nscript = 'train.py'\n"
# The job fails if it has a token, or cannot import the module beside it.
GUARD = """\
import os

assert not [name for name, value in os.environ.items() if "s3cret-token" in value]
"""
TRAIN = "import guard\nimport {}\n\n{}.train()\n"
LOOP = """\
import torch

kept = []


def train():
    body, head = torch.nn.Linear(64, 64), torch.nn.Linear(64, 64)
    first = torch.optim.SGD(body.parameters(), lr=0.001)
    second = torch.optim.Adam(head.parameters())
    for _ in range(1000):
        second.zero_grad()
        output = head(body(torch.randn(64, 64)))
        output.mean().backward()
        first.step()
        second.step()
"""


@pytest.fixture
def installed():
    return {"python": {}, "install": {"outputs": {"audit": f"{PROGRAMS}/audit", "libraries": ""}}}


@pytest.fixture
def change(tmp_path, environment):
    repository = Repository(tmp_path / "project", environment)
    repository.open_change({"audit.toml": SETTINGS, "guard.py": GUARD}, {"train.py": "import guard\n"})
    return repository


def saved_by(job):
    return load_audit(job.steps["scan"]["outputs"]["audit-file"])


@pytest.mark.slow
def test_comments_carry_verdicts_and_what_only_the_run_found_if_it_is_new(start, github, change):
    change.git("checkout", "-q", "main")
    change.commit({"train.py": TRAIN.format("old.loop", "old.loop"), "old/loop.py": LOOP})
    change.git("checkout", "-q", "-B", "change")
    # `first` was never cleared, and its file only moves.
    worse = LOOP.replace("        second.zero_grad()\n", "") + "        kept.append(output.detach())\n"
    change.commit({"train.py": TRAIN.format("loop", "loop"), "old/loop.py": None, "loop.py": worse})
    job = start()
    assert job.use_action(inputs_in("audit.yml")) == 1, job.log
    audit = saved_by(job)
    assert (audit.run.outcome, audit.gaps, len(audit.known)) == ("completed", [], 1)
    uncleared, growth = sorted(github.inline(), key=lambda comment: comment.last)
    assert (uncleared.last, growth.last) == (14, 15)
    assert "gradients-not-cleared" in uncleared.body
    assert "`kept` grew by" in growth.body
    for comment in (uncleared, growth):
        assert "**Verdict:** confirmed in the job `small`\n\n- " in comment.body
    assert "job `small` completed 5 steps" in github.summaries()[0].body
    assert change.git("status", "--porcelain") == ""


def test_the_jobs_get_no_token_and_a_fork_is_reviewed_from_its_saved_audit(start, github, change, tmp_path):
    crash = "import os\nprint('@everyone', flush=True)\nos._exit(1)\n"
    change.commit({"audit.toml": SETTINGS + "[jobs.broken]\nscript = 'crash.py'\n", "crash.py": crash})
    scan = start(source="fork/model")
    tokens = dict.fromkeys(["GITHUB_TOKEN", "GH_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"], TOKEN)
    scan.environment |= tokens | {"OTHER_NAME": f"ghs_{TOKEN}"}
    assert scan.use_action(inputs_in("audit-fork-scan.yml")) == 3, scan.log
    assert [(run.job, run.outcome) for run in saved_by(scan).runs] == [("small", "completed"), ("broken", "crashed")]
    assert github.requests == []

    run = {"head_repository": {"full_name": "fork/model"}, "head_branch": "change", "head_sha": change.sha("change")}
    review = start("workflow_run", {"workflow_run": run}, tmp_path)
    assert review.use_action({"audit-file": scan.steps["scan"]["outputs"]["audit-file"]}) == 0, review.log
    assert "jobs" not in review.steps
    (summary,) = github.summaries()
    assert "the review is incomplete" in summary.body
    assert "job `broken` crashed" in summary.body


@pytest.mark.parametrize(
    ("event", "source", "inputs", "reason"),
    [
        ("pull_request_target", "fork/model", {"review": True}, "a workflow on pull_request_target"),
        ("pull_request_target", "lab/model", {"jobs": "small"}, "a workflow on pull_request_target"),
        ("workflow_run", "fork/model", {"review": False}, "a workflow on workflow_run"),
        ("issue_comment", "fork/model", {}, "a workflow on issue_comment"),
        ("pull_request", "fork/model", {}, "the change is a fork's"),
        ("workflow_dispatch", "fork/model", {}, "the checkout is not the commit"),
    ],
)
def test_a_privileged_job_does_not_run_the_change(start, event, source, inputs, reason):
    job = start(event, source=source)
    assert job.use_action(inputs, until="scan") == 0, job.log
    assert (saved_by(job).command, saved_by(job).run) == ("scan", None)
    assert f"The named jobs are not run, since {reason}" in job.log


@pytest.mark.slow
def test_a_push_runs_the_chosen_jobs_unless_they_are_turned_off(start, change):
    head = change.commit({"audit.toml": SETTINGS + "[jobs.large]\nscript = 'none.py'\n"})
    for inputs, command in (({"jobs": "small\n"}, "dryrun"), ({"dry-run": False}, "scan")):
        job = start("push", {})
        job.environment["GITHUB_SHA"] = head
        assert job.use_action(inputs, until="scan") == 0, job.log
        assert (saved_by(job).command, job.steps["scan"]["outputs"]["status"]) == (command, "0")


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["persist-credentials: false", "the job `small` was not run"])
def test_jobs_that_should_run_and_cannot_fail_the_step(start, change, cause):
    if cause.startswith("persist"):
        change.git("config", "http.https://example.invalid/.extraheader", f"AUTHORIZATION: basic {TOKEN}")
    else:
        change.commit({"train.py": None})
    job = start()
    assert job.use_action({"review": False}) == 2
    assert cause in job.log
    assert saved_by(job).run is None


@pytest.mark.parametrize(("source", "ran"), [("6", True), ("9", False)])
def test_gitlab_runs_them_without_the_token_and_not_for_a_fork(change, environment, tmp_path, source, ran):
    job = read("examples/gitlab/audit.gitlab-ci.yml")["training-audit"]
    with closing(FakeGitLab(change)) as gitlab:
        variables = environment | job["variables"] | gitlab.environment(tmp_path, change.sha("change"))
        variables |= {
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": change.sha("main"),
            "CI_MERGE_REQUEST_SOURCE_PROJECT_ID": source,
            "PATH": f"{PROGRAMS}{os.pathsep}{environment['PATH']}",
        }
        command = ["bash", "-eo", "pipefail", "-c", "\n".join(job["script"])]
        done = subprocess.run(command, cwd=change.folder, env=variables, capture_output=True, text=True, timeout=120)
    assert (done.returncode, gitlab.crashes) == (0, []), done.stderr
    assert gitlab.requests
    run = json.loads(Path(change.folder, "audit.json").read_bytes())["run"]
    assert (run and run["outcome"]) == ("completed" if ran else None)
