"""The action's shell steps and the GitLab job's script, run against servers on loopback."""

import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.hooks.runner import Job, expand, inputs_in, read
from tests.review.comments.fake_gitlab import FakeGitLab
from tests.review.comments.fake_host import TOKEN, Answer
from tests.tools import missing


def places(server):
    return [(comment.path, comment.last) for comment in server.inline()]


def relocated_python(folder):
    """Like setup-python's on a self-hosted runner, it starts only if its `lib` is on the loader's path."""
    python = folder / "bin/python"
    python.parent.mkdir()
    python.write_text(f'#!/bin/bash\n[[ ":$LD_LIBRARY_PATH:" == *:{folder}/lib:* ]] && exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    return python


@pytest.fixture(scope="module")
def installed(tmp_path_factory, environment, clone, traps):
    """The steps up to the install, run once, in a folder of traps."""
    workspace = tmp_path_factory.mktemp("workspace")
    for name, text in traps.items():
        (workspace / name).write_text(text)
    runner = environment | {"GITHUB_ACTION_PATH": str(clone)}
    job = Job(workspace, tmp_path_factory.mktemp("temp"), runner, {"event_name": "push", "event": {}})
    job.steps["python"]["outputs"]["python-path"] = str(relocated_python(tmp_path_factory.mktemp("tool-cache")))
    assert job.use_action(until="install") == 0, job.log
    assert list(workspace.glob("*.ran")) == []
    return job.steps


def test_a_pull_request_gets_one_comment_on_what_it_brought(start, github):
    job = start()
    assert job.use_action(inputs_in("audit.yml")) == 1, job.log
    assert places(github) == [("train.py", 10)], job.log
    assert TOKEN not in job.log


def test_a_fork_is_scanned_in_one_job_and_reviewed_in_another(start, github, change, tmp_path):
    scan = start()
    assert scan.use_action(inputs_in("audit-fork-scan.yml")) == 1, scan.log
    assert "::warning title=load-without-map-location,file=train.py,line=10," in scan.log
    assert "Found 1 new warning" in scan.summary
    assert github.requests == []

    run = {"head_repository": {"full_name": "fork/model"}, "head_branch": "change", "head_sha": change.sha("change")}
    (tmp_path / "empty").mkdir()
    review = start("workflow_run", {"workflow_run": run}, tmp_path / "empty")
    upload = read("examples/github/audit-fork-scan.yml")["jobs"]["scan"]["steps"][-1]["with"]
    download = read("examples/github/audit-fork-review.yml")["jobs"]["review"]["steps"][0]["with"]
    assert upload["name"] == download["name"]
    artifact = Path(expand(download["path"], review.context))
    artifact.mkdir()
    shutil.copy(expand(upload["path"], scan.context), artifact)

    assert review.use_action(inputs_in("audit-fork-review.yml")) == 0, review.log
    assert places(github) == [("train.py", 10)], review.log


def test_enterprise_server_takes_the_audit_from_the_api(start, github, change, tmp_path):
    if not all(map(shutil.which, ("curl", "jq", "unzip"))):
        missing("this workflow needs curl, jq and unzip")
    scan = start()
    assert scan.use_action(inputs_in("audit-fork-scan.yml")) == 1, scan.log
    upload = read("examples/github-enterprise-server/audit-fork-scan.yml")["jobs"]["scan"]["steps"][-1]["with"]
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.write(expand(upload["path"], scan.context), "audit.json")
    artifacts = [{"id": 8, "name": "coverage"}, {"id": 9, "name": upload["name"]}]
    github.inject("GET /repos/lab/model/actions/runs/3/artifacts$", Answer(200, {"artifacts": artifacts}))
    github.inject("GET /repos/lab/model/actions/artifacts/9/zip$", Answer(302, b"", {"Location": "/blob"}))
    github.inject("GET /blob$", Answer(200, data.getvalue()))

    run = {"head_repository": {"full_name": "fork/model"}, "head_branch": "change", "head_sha": change.sha("change")}
    (tmp_path / "empty").mkdir()
    review = start("workflow_run", {"workflow_run": run | {"id": 3}}, tmp_path / "empty")
    download, action = read("examples/github-enterprise-server/audit-fork-review.yml")["jobs"]["review"]["steps"]
    assert review.run(download, review.context) == 0, review.log
    assert github.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"
    assert review.use_action(action["with"]) == 0, review.log
    assert places(github) == [("train.py", 10)], review.log


def test_old_findings_do_not_fail_a_merge_queue(start, github, change):
    base = change.sha("change")
    head = change.commit({"notes.txt": "No new fault.\n"})
    job = start("merge_group", {"merge_group": {"base_sha": base, "head_sha": head}})
    assert job.use_action(inputs_in("audit.yml")) == 0, job.log
    assert "No new findings" in job.summary
    assert github.requests == []


def test_every_step_that_starts_the_auditor_finds_libpython():
    steps = [step for step in read("action.yml")["runs"]["steps"] if "$AUDIT" in step.get("run", "")]
    assert {step["env"].get("LD_LIBRARY_PATH") for step in steps} == {"${{ steps.install.outputs.libraries }}"}


def test_a_push_reports_everything_and_fail_on_decides_the_status(start, github):
    job = start("push", {})
    assert job.use_action({"fail-on": "error", "paths": "\n  train.py\n"}) == 0, job.log
    assert "Found 2 warnings" in job.summary
    assert github.requests == []


def test_a_review_that_is_not_delivered_fails_the_job(start, github):
    assert start().use_action({"token": "expired-token", "fail-on": "never"}) != 0
    assert github.requests
    assert github.comments == []


def test_another_commit_than_the_head_is_refused(start, github, change):
    change.git("checkout", "-q", "main")
    job = start()
    assert job.use_action() == 2
    assert "Check out the pull request's head" in job.log
    assert github.requests == []


@pytest.mark.parametrize("name", ["paths", "base", "fail-on", "audit-file"])
def test_an_input_is_text_and_a_wrong_one_fails_the_job(start, name):
    job = start()
    assert job.use_action({name: '--help"; touch a.ran; $(touch b.ran)', "review": False}) == 2
    assert "$(touch b.ran)" in job.log


@pytest.mark.parametrize("has_token", [True, False])
def test_the_gitlab_job(installed, change, environment, tmp_path, has_token):
    job = read("examples/gitlab/audit.gitlab-ci.yml")["training-audit"]
    head, base = change.sha("change"), change.sha("main")
    change.git("checkout", "-q", "main")
    change.commit({"notes.txt": "The target branch moved on.\n"})
    change.git("checkout", "-q", "--detach")
    change.git("merge", "-q", "--no-edit", "change")
    programs = Path(installed["install"]["outputs"]["audit"]).parent
    with closing(FakeGitLab(change)) as gitlab:
        variables = environment | job["variables"] | gitlab.environment(tmp_path, head, merge=change.sha("HEAD"))
        variables |= {"CI_MERGE_REQUEST_DIFF_BASE_SHA": base, "PATH": f"{programs}{os.pathsep}{environment['PATH']}"}
        if not has_token:
            del variables["GITLAB_TOKEN"]
        command = ["bash", "-eo", "pipefail", "-c", "\n".join(job["script"])]
        done = subprocess.run(command, cwd=change.folder, env=variables, capture_output=True, text=True, timeout=120)
    assert (done.returncode, gitlab.crashes) == (1, []), done.stderr
    assert places(gitlab) == [("train.py", 10)] * has_token, done.stderr
    report = change.folder / job["artifacts"]["reports"]["codequality"]
    of_the_change = json.loads(report.read_bytes())

    # GitLab shows how that report differs from the target branch's, by fingerprint.
    assert {"if": "$CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH"} in job["rules"]
    variables = {name: value for name, value in variables.items() if not name.startswith("CI_MERGE_REQUEST_")}
    done = subprocess.run(command, cwd=change.folder, env=variables | {"CI_COMMIT_SHA": base}, capture_output=True)
    assert done.returncode == 0, done.stderr
    (old,) = json.loads(report.read_bytes())
    (new,) = [entry for entry in of_the_change if entry["fingerprint"] != old["fingerprint"]]
    assert (len(of_the_change), new["location"]) == (2, {"path": "train.py", "lines": {"begin": 10, "end": 10}})
