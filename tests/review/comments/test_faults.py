"""Whatever the host does, no comment is lost and none is doubled."""

import pytest

from auditor.model.errors import UsageError
from tests.review.comments.fake_host import Answer, Hang
from tests.review.comments.job import (
    BUGGY,
    CLEAN,
    FIXED,
    LOAD_LINE,
    TWO_BUGS,
    is_fixed,
    only_github,
    only_gitlab,
)

BAD_GATEWAY = Answer(502, b"<html>Bad gateway</html>")
SECONDARY = {"message": "You have exceeded a secondary rate limit."}
LIMITS = {
    "403 exhausted": lambda until: Answer(403, {}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(until) + 1}),
    "429 exhausted": lambda until: Answer(429, {}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(until) + 1}),
    "403 retry-after": lambda until: Answer(403, SECONDARY, {"retry-after": 50}),
    "429 retry-after": lambda until: Answer(429, b"Retry later", {"retry-after": 50}),
    "403 secondary": lambda until: Answer(403, SECONDARY),
}


def assert_delivered(job):
    assert sorted(comment.last for comment in job.host.inline()) == [LOAD_LINE, LOAD_LINE + 1]
    (summary,) = job.host.summaries()
    assert "2 findings in this change" in summary.body
    assert "No inline comment" not in summary.body
    assert job.writes_of_a_review() == []


def test_files_and_comments_on_later_pages(job, host, repository):
    host.largest_page = 2
    repository.open_change({"train.py": CLEAN}, {"train.py": TWO_BUGS} | {f"{n}.txt": f"{n}\n" for n in range(5)})
    for _ in range(3):
        host.add("A remark", author="colleague")
        host.add("A remark on a line", "train.py", 1, 1, author="colleague")
    job.review()
    assert_delivered(job)


@pytest.mark.parametrize("limit", LIMITS)
def test_a_rate_limit_is_waited_out(job, host, limit):
    job.open(TWO_BUGS)
    host.rate_limit(host.post_inline, 50, LIMITS[limit])
    job.review()
    assert 50 <= host.slept < 70
    assert_delivered(job)


def test_a_long_rate_limit_is_an_error_and_the_next_run_catches_up(job, host):
    job.open(TWO_BUGS)
    host.rate_limit(host.post_summary, 3000, LIMITS["403 exhausted"])
    with pytest.raises(UsageError, match="rate limit"):
        job.review()
    host.sleep(3001)
    job.review()
    assert_delivered(job)


@pytest.mark.parametrize("write", ["post_inline", "post_summary"])
@pytest.mark.parametrize(
    ("fault", "carried_out"),
    [(Hang, True), (BAD_GATEWAY, True), (BAD_GATEWAY, False), (Answer(200, b"{"), True)],
    ids=["time-out after the write", "502 after the write", "502 before the write", "answer cut short"],
)
def test_a_write_with_an_unknown_outcome(job, host, write, fault, carried_out):
    job.open(TWO_BUGS)
    host.inject(getattr(host, write), fault, carried_out=carried_out)
    job.review(timeout=1 if fault is Hang else 30)
    assert host.slept >= 5
    assert_delivered(job)


def test_an_edit_with_an_unknown_outcome(job, host, repository):
    job.open()
    job.review()
    repository.commit({"train.py": FIXED})
    host.inject(host.edit, BAD_GATEWAY, carried_out=True)
    job.review()
    assert host.inline()[0].body.count("**Fixed.**") == 1


def test_a_comment_deleted_during_the_run_is_no_sign_of_a_read_only_token(job, host, repository):
    job.open()
    job.review()
    repository.commit({"train.py": FIXED})
    host.inject(host.edit, lambda: host.comments.remove(host.inline()[0]))
    assert job.review().output == ""
    assert "no findings" in host.summaries()[0].body


def test_reads_are_retried(job, host):
    job.open(TWO_BUGS)
    host.inject("GET ", BAD_GATEWAY, times=3)
    job.review()
    assert_delivered(job)


@pytest.mark.parametrize("method", ["GET ", "POST .*/(reviews|discussions)"])
def test_a_host_that_stays_down_is_an_error(job, host, method):
    job.open()
    host.inject(method, BAD_GATEWAY, times=100)
    with pytest.raises(UsageError, match="answered 502"):
        job.review()


def test_a_refusal_is_retried_once(job, host):
    job.open(TWO_BUGS)
    host.inject(host.post_inline, host.refusal)
    job.review()
    assert_delivered(job)


def test_comments_that_stay_refused_go_to_the_summary_whole(job, host):
    job.open(TWO_BUGS)
    host.inject(host.post_inline, host.refusal, times=100)
    job.review()
    (summary,) = host.comments
    assert summary.body.count("the host refused it") == summary.body.count("**Cost:**") == 2
    assert job.writes_of_a_review() == []


def test_one_bad_anchor_loses_no_other_comment(job, host, repository):
    repository.open_change({"train.py": CLEAN}, {"train.py": BUGGY, "tune.py": BUGGY.replace("last", "best")})
    host.inject(host.post_inline, lambda: host.withheld.add("tune.py"))
    job.review()
    assert [comment.path for comment in host.inline()] == ["train.py"]
    assert host.summaries()[0].body.count("the host gave no diff for its file") == 1


@pytest.mark.parametrize("how", ["no patch", "not listed"])
def test_a_file_without_a_diff_is_unknown_not_unchanged(job, host, repository, how):
    head = repository.open_change({"train.py": CLEAN}, {"train.py": BUGGY, "README.md": "A model\n"})
    if how == "no patch":
        host.withheld.add("train.py")
    else:
        host.most_files = 1
    job.review()
    (summary,) = host.comments
    assert "**Cost:**" in summary.body
    assert f"/blob/{head}/train.py#L{LOAD_LINE})" in summary.body


@pytest.mark.parametrize("when", ["before the run", "during the write"])
def test_a_moved_head_is_left_to_its_own_job(job, host, repository, when):
    def push():
        repository.commit({"train.py": f"# Trains.\n{BUGGY}"})

    job.open()
    audit, environment = job.audit(), job.environment()
    if when == "before the run":
        push()
    else:
        host.inject(host.post_inline, push)
    assert "has moved on" in job.review(audit, environment).messages[-1]
    assert host.comments == []
    job.review()
    assert [comment.last for comment in host.inline()] == [LOAD_LINE + 1]


def test_a_late_job_does_not_undo_a_newer_one(job, host, repository):
    job.open(FIXED)
    audit, environment = job.audit(), job.environment()
    repository.commit({"train.py": BUGGY})
    job.review()
    before = [comment.body for comment in host.comments]
    job.review(audit, environment)
    assert [comment.body for comment in host.comments] == before


@only_gitlab
def test_gitlab_is_given_time_to_work_out_the_diff(job, host):
    job.open(TWO_BUGS)
    host.inject("GET .*/versions", Answer(200, []), times=2)
    job.review()
    assert_delivered(job)


def test_an_audit_of_the_trial_merge_gets_no_inline_comments(job, host, repository):
    job.open()
    repository.git("checkout", "-q", "main")
    repository.commit({"train.py": f"# Trains.\n{CLEAN}"})
    repository.git("checkout", "-q", "--detach")
    repository.git("merge", "-q", "--no-edit", "change")
    job.review(environment=job.environment(merge=repository.sha("HEAD")))
    (summary,) = host.comments
    assert "trial merge" in summary.body
    assert "load-without-map-location" in summary.body


@only_github
@pytest.mark.parametrize("denial", [403, 404])
def test_a_read_only_token_gives_annotations_and_a_job_summary(job, host, denial):
    job.open()
    host.read_only, host.denial = True, denial
    result = job.review()
    assert host.comments == []
    assert result.output.startswith(f"::warning title=load-without-map-location,file=train.py,line={LOAD_LINE},")
    summary = (job.folder / "summary.md").read_text()
    assert "read-only" in summary
    assert "**Cost:**" in summary
    assert "read-only" in result.messages[-1]


@only_gitlab
@pytest.mark.parametrize("token", ["read-only", "only the job's"])
def test_without_write_access_gitlab_gets_the_findings_in_the_log(job, host, token):
    job.open()
    host.read_only = True
    result = job.review(environment=job.environment() | ({} if token == "read-only" else {"GITLAB_TOKEN": ""}))
    assert host.comments == []
    assert "**Cost:**" in result.output
    assert "read-only" in result.messages[-1]


def test_a_closed_change_is_left_alone(job, host, repository):
    job.open()
    job.review()
    repository.commit({"train.py": FIXED})
    host.open = False
    assert "is not open" in job.review().messages[-1]
    assert not is_fixed(host.inline()[0])
