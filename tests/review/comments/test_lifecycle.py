"""A change from its opening to its fix."""

import pytest

from auditor.model.audit import Scope, Skipped
from auditor.model.finding import Evidence
from auditor.model.run import Run
from auditor.pipeline.scanning import scan
from tests.review.comments.fake_github import FakeEnterprise
from tests.review.comments.job import (
    BUGGY,
    CLEAN,
    FIXED,
    LOAD_LINE,
    TWO_BUGS,
    Job,
    is_fixed,
    loading,
    only_github,
    only_gitlab,
)


def test_one_comment_then_no_duplicate_then_fixed(job, host, repository):
    def run_the_job():
        scanned = job.command("scan", "--diff", "main", "--format", "json", "--output", job.file, "--fail-on", "never")
        assert scanned.returncode == 0, scanned.stderr
        reviewed = job.command("review", job.file)
        assert reviewed.returncode == 0, reviewed.stderr

    job.open()
    run_the_job()
    (comment,), (summary,) = host.inline(), host.summaries()
    assert (comment.path, comment.last) == ("train.py", LOAD_LINE)
    assert all(part in comment.body for part in ("load-without-map-location", "**Cost:**", "**How it happens:**"))
    assert "1 finding in this change" in summary.body
    assert summary.body.count("Compared with the merge base") == 1
    first_body = comment.body

    repository.commit({"train.py": f'"""Trains."""\n\n{BUGGY}', "README.md": "A model\n"})
    run_the_job()
    assert host.comments == [comment, summary]
    assert comment.body == first_body

    repository.commit({"train.py": FIXED})
    run_the_job()
    assert host.comments == [comment, summary]
    assert is_fixed(comment)
    assert not host.suggestion(comment)
    assert "no findings in this change" in summary.body
    assert "1 earlier finding is fixed" in summary.body


@pytest.mark.parametrize(
    "script",
    [BUGGY, BUGGY.replace('load("last.pt")', 'load(\n        "läst.pt",\n    )')],
    ids=["one line", "several lines"],
)
def test_applying_the_suggestion_scans_clean(job, host, repository, script):
    job.open(script)
    job.review()
    first, last, text = host.suggestion(host.inline()[0])
    lines = script.splitlines(keepends=True)
    lines[first - 1 : last] = [text]
    repository.commit({"train.py": "".join(lines)})
    after = scan([repository.folder], jobs=1)
    assert (after.findings, after.files.scanned, after.files.skipped) == ([], 1, [])


def test_a_second_run_writes_nothing(job, repository):
    job.open(TWO_BUGS)
    assert job.writes_of_a_review()
    assert job.writes_of_a_review() == []
    repository.commit({"train.py": BUGGY})
    assert job.writes_of_a_review()
    assert job.writes_of_a_review() == []


@only_github
def test_the_comments_form_one_review(job, host):
    job.open(TWO_BUGS)
    reviews = [write for write in job.writes_of_a_review() if write.path.endswith("/reviews")]
    assert [len(review.body["comments"]) for review in reviews] == [2]


def test_a_clean_change_gets_no_comment(job):
    job.open(FIXED)
    assert job.writes_of_a_review() == []


def test_a_suppression_that_silences_nothing_is_in_the_summary(job, host):
    job.open(FIXED.replace('"cpu"))', '"cpu"))  # audit: ignore[load-without-map-location] one GPU'))
    job.review()
    (summary,) = host.comments
    assert f"**Unused suppressions:**\n\n- `train.py:{LOAD_LINE}`" in summary.body


def test_a_finding_that_returns_reopens_its_comment(job, host, repository):
    job.open()
    for script in (FIXED, BUGGY):
        job.review()
        repository.commit({"train.py": script})
    assert is_fixed(host.inline()[0])
    job.review()
    (comment,) = host.inline()
    assert not is_fixed(comment)
    assert not comment.resolved


def test_a_verdict_is_added_in_place_and_outlives_a_later_scan(job, host):
    job.open()
    job.review()
    audit = job.audit()
    audit.findings[0].verdict, audit.findings[0].evidence = "confirmed", [Evidence("Rank 1 is on GPU 0.")]
    job.review(audit)
    job.review()
    (comment,) = host.inline()
    assert "**Verdict:** confirmed" in comment.body
    assert "Rank 1 is on GPU 0." in comment.body


def test_no_more_than_thirty_comments_are_open(job, host):
    job.open(loading(*range(33)))
    job.review()
    assert len(host.inline()) == 30
    assert host.summaries()[0].body.count("No inline comment") == 3
    assert job.writes_of_a_review() == []


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("gaps", ["The rule `load-without-map-location` failed on train.py: KeyError."]),
        ("gaps", ["In launch.py, the step budget ran out."]),
        ("jobs", []),
    ],
)
def test_what_was_not_analysed_is_not_marked_fixed(job, host, repository, field, value):
    job.open()
    job.review()
    repository.commit({"train.py": FIXED})
    audit = job.audit()
    setattr(audit, field, value)
    job.review(audit)
    assert not is_fixed(host.inline()[0])
    assert "is not marked fixed" in host.summaries()[0].body


def test_a_dry_run_marks_fixed_only_what_its_scan_covered(job, host, repository):
    job.open()
    job.review()
    repository.commit({"train.py": FIXED})
    audit = job.audit()
    audit.command = "dryrun"
    for script in ("other.py", "train.py"):
        audit.scope = Scope((script,), audit.scope.rules)
        job.review(audit)
        assert is_fixed(host.inline()[0]) is (script == "train.py")


def test_what_only_a_named_job_showed_takes_that_job_to_be_marked_fixed(job, host, repository):
    def audit_with(outcome):
        audit = job.audit()
        audit.runs = [Run(backend="cpu", outcome=outcome, steps=5, job="tune")]
        audit.runs.append(Run(backend="cpu", outcome="completed", steps=5, job="other"))
        audit.command, audit.run = "dryrun", audit.runs[0]
        for finding in audit.findings:
            finding.origin, finding.job = "run", "tune"
        return audit

    job.open()
    job.review(audit_with("completed"))
    repository.commit({"train.py": FIXED})
    for outcome in ("crashed", "completed"):
        job.review(audit_with(outcome))
        assert is_fixed(host.inline()[0]) is (outcome == "completed")


def test_a_file_that_no_longer_parses_is_not_fixed(job, host, repository):
    job.open()
    job.review()
    repository.commit({"train.py": f"{BUGGY}def (\n"})
    job.review()
    assert not is_fixed(host.inline()[0])
    assert "incomplete" in host.summaries()[0].body


def test_switching_the_rule_off_after_an_edit_fixes_nothing(job, host, repository):
    job.open()
    job.review()
    repository.commit({"train.py": f'"""Trains."""\n{BUGGY}'})
    job.review(scan([repository.folder], root=repository.folder, ignore=["load-without-map-location"]))
    assert not is_fixed(host.inline()[0])
    assert "its rule was not run" in host.summaries()[0].body


def test_a_fix_made_wholly_in_another_file_counts(job, host, repository):
    script = "import settings\n" + loading("last", arguments=", map_location=settings.LOCATION")
    repository.open_change({"train.py": CLEAN, "settings.py": "LOCATION = None\n"}, {"train.py": script})
    job.review()
    repository.commit({"settings.py": "LOCATION = 'cpu'\n"})
    job.review()
    assert is_fixed(host.inline()[0])


def test_a_scan_without_the_rule_fixes_nothing(job, host, repository):
    job.open()
    job.review()
    repository.commit({"README.md": "A model\n"})
    job.review(scan([repository.folder], ignore=["load-without-map-location"], jobs=1))
    assert not is_fixed(host.inline()[0])


@pytest.mark.parametrize(
    ("old", "new"),
    [('"last.pt")', '"last.pt", weights_only=True)'), ("main()", "train()"), ('.pt"))', '.pt"), strict=False)')],
    ids=["an argument is added", "the function is renamed", "the line is edited"],
)
def test_an_edit_that_leaves_the_fault_keeps_its_comment_and_withdraws_the_suggestion(job, host, repository, old, new):
    job.open()
    job.review()
    repository.commit({"train.py": BUGGY.replace(old, new)})
    job.review()
    (comment,) = host.inline()
    assert not is_fixed(comment)
    assert not host.suggestion(comment)
    assert job.writes_of_a_review() == []


def test_another_fault_in_place_of_a_fixed_one_gets_its_own_comment(job, host, repository):
    job.open()
    job.review()
    repository.commit({"train.py": loading("best")})
    job.review()
    assert [is_fixed(comment) for comment in host.inline()] == [True, False]


def test_a_known_finding_is_not_fixed(job, host, repository):
    job.open()
    job.review()
    repository.commit({"train.py": f"# Trains.\n{BUGGY}"})
    audit = job.audit()
    audit.compared_with, audit.known, audit.findings = "the baseline", [audit.findings[0].fingerprint], []
    job.review(audit)
    assert not is_fixed(host.inline()[0])


def test_only_a_run_clears_what_only_a_run_saw(job, host, repository):
    def dry_run(outcome="completed"):
        audit = job.audit()
        audit.command, audit.run = "dryrun", Run(backend="nvml", outcome=outcome, steps=3)
        for finding in audit.findings:
            finding.origin = "run"
        return audit

    job.open()
    job.review(dry_run())
    repository.commit({"train.py": FIXED})
    for audit in (job.audit(), dry_run("crashed")):
        job.review(audit)
        assert not is_fixed(host.inline()[0])
    job.review(dry_run())
    assert is_fixed(host.inline()[0])


def test_a_file_that_was_always_skipped_does_not_hold_back_a_fix(job, host, repository):
    job.open()
    for script in (BUGGY, FIXED):
        repository.commit({"train.py": script})
        audit = job.audit()
        audit.files.skipped.append(Skipped("legacy.py", "syntax error"))
        job.review(audit)
    assert is_fixed(host.inline()[0])


def test_a_change_that_could_not_be_read_is_not_passed_in_silence(job, host, repository):
    repository.open_change({"train.py": CLEAN}, {"new.py": "def (\n"})
    job.review()
    (summary,) = host.comments
    assert "incomplete" in summary.body
    assert "new.py" in summary.body


def fix(job, **options):
    job.open()
    job.review()
    job.repository.commit({"train.py": FIXED})
    return job.review(**options)


@only_gitlab
def test_gitlab_resolves_a_fixed_thread(job, host):
    fix(job)
    assert host.inline()[0].resolved


@only_github
@pytest.mark.parametrize("asked", [False, True])
def test_github_resolves_only_when_asked(job, host, asked):
    host.may_resolve, host.largest_page = True, 1
    host.add("A remark", "train.py", 1, 1, author="colleague")
    fix(job, resolve=asked)
    assert [comment.resolved for comment in host.comments if comment.path] == [False, asked]


def test_a_thread_that_cannot_be_resolved_is_still_marked_fixed(job, host):
    host.may_resolve = False
    result = fix(job, resolve=True)
    assert is_fixed(host.inline()[0])
    assert any("A thread was left open" in message for message in result.messages)


def test_github_enterprise_with_an_app_token(serve, tmp_path):
    host = serve(FakeEnterprise)
    host.may_resolve = True
    fix(Job(host, tmp_path), resolve=True)
    (comment,) = host.inline()
    assert is_fixed(comment)
    assert comment.resolved
