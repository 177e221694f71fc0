"""The command, and how it finds the change and its own account."""

import msgspec
import pytest

from auditor.model.errors import UsageError
from tests.review.comments.fake_host import TOKEN
from tests.review.comments.job import BUGGY, LOAD_LINE, only_github, only_gitlab


def from_a_fork(job):
    run = {
        "head_sha": job.host.head(),
        "head_branch": "change",
        "head_repository": {"full_name": "fork/model"},
        "pull_requests": [],
    }
    return job.environment(event={"workflow_run": run})


def like(pull, number, **head):
    return pull | {"number": number, "head": pull["head"] | head}


def test_a_preview_is_what_would_be_posted(job, host):
    job.open()
    job.file.write_bytes(msgspec.json.encode(job.audit()))
    done = job.command("review", job.file, "--preview")
    assert (done.returncode, host.accepted_writes) == (0, [])
    assert f"New comment on 'train.py', line {LOAD_LINE}:" in done.stdout
    job.review()
    shown = [line[2:] for line in done.stdout.splitlines() if line.startswith("|")]
    assert shown == [line for comment in host.comments for line in comment.body.splitlines()]
    assert job.review(preview=True).output == "Nothing to post.\n"


@only_github
def test_the_fallback_exits_0_and_a_failure_2(job, host):
    job.open()
    job.file.write_bytes(msgspec.json.encode(job.audit()))
    host.read_only = True
    done = job.command("review", job.file)
    assert (done.returncode, done.stdout[:9]) == (0, "::warning")
    assert "read-only" in done.stderr
    done = job.command("review", job.file, environment={})
    assert done.returncode == 2
    assert "not a GitHub Actions or GitLab CI job" in done.stderr


@only_github
def test_a_forks_pull_request_is_found_from_the_event(job, host):
    job.open()
    host.other_pulls = [like(host.pull(), 3, repo={"full_name": "fork/other"}), like(host.pull(), 4, repo=None)]
    job.review(environment=from_a_fork(job))
    assert len(host.inline()) == 1


@only_github
def test_a_fork_that_has_pushed_again_gets_no_stale_review(job, host, repository):
    job.open()
    audit, environment = job.audit(), from_a_fork(job)
    repository.commit({"train.py": f"# Trains.\n{BUGGY}"})
    assert "no open pull request" in job.review(audit, environment).messages[-1]
    assert host.comments == []


@only_github
def test_two_pull_requests_from_one_branch_need_a_number(job, host):
    job.open()
    host.other_pulls = [like(host.pull(), 3)]
    with pytest.raises(UsageError, match=r"\[3, 7\].*--number"):
        job.review(environment=from_a_fork(job))
    job.review(environment=from_a_fork(job), number=7)
    assert len(host.inline()) == 1


@only_github
@pytest.mark.parametrize(
    "token", [{"personal_token": True, "account": "team-bot", "knows_viewer": False}, {"knows_viewer": False}]
)
def test_the_account_is_found_for_each_kind_of_token(job, host, token):
    vars(host).update(token)
    job.open()
    job.review()
    assert job.writes_of_a_review() == []


@only_github
def test_an_account_that_cannot_be_found_must_be_named(job, host):
    host.account, host.knows_viewer = "audit-app[bot]", False
    job.open()
    with pytest.raises(UsageError, match=r"AUDIT_REVIEW_ACCOUNT=audit-app\[bot\]"):
        job.review()
    job.review(environment=job.environment() | {"AUDIT_REVIEW_ACCOUNT": host.account})
    assert (len(host.inline()), len(host.summaries())) == (1, 1)


def assert_refused(job, changes, complaint):
    job.open()
    with pytest.raises(UsageError, match=complaint) as refusal:
        job.review(environment=job.environment() | changes)
    assert TOKEN not in str(refusal.value)
    assert job.host.requests == []


@only_github
@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"GITHUB_TOKEN": ""}, "GITHUB_TOKEN is not set"),
        ({"GITHUB_TOKEN": f"{TOKEN}\nmore"}, "no token has"),
        ({"GITHUB_API_URL": ""}, "GITHUB_API_URL is not set"),
        ({"GITHUB_API_URL": "127.0.0.1"}, "must start with https"),
        ({"GITHUB_REPOSITORY": "model"}, "owner/name"),
        ({"GITHUB_EVENT_PATH": "missing.json"}, "cannot read the event"),
    ],
)
def test_a_wrong_github_environment(job, changes, complaint):
    assert_refused(job, changes, complaint)


@only_github
def test_missing_certificates(job, host, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(job.folder / "missing.pem"))
    assert_refused(job, {"GITHUB_API_URL": host.url.replace("http", "https")}, "SSL_CERT_FILE")


@only_github
def test_a_push_event_has_no_pull_request(job):
    (job.folder / "push.json").write_text('{"ref": "refs/heads/main"}')
    assert_refused(job, {"GITHUB_EVENT_PATH": str(job.folder / "push.json")}, "names no pull request")


@only_gitlab
@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"CI_MERGE_REQUEST_IID": ""}, "merge request pipeline"),
        ({"GITLAB_TOKEN": "", "CI_JOB_TOKEN": ""}, "GITLAB_TOKEN is not set"),
    ],
)
def test_a_wrong_gitlab_environment(job, changes, complaint):
    assert_refused(job, changes, complaint)
