"""The audit may come from a fork, comments from anyone, and the token must stay put."""

import re

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from auditor.model.errors import UsageError
from auditor.model.finding import Evidence, Related
from tests.review.comments.fake_host import TOKEN, Answer
from tests.review.comments.job import BUGGY, FIXED, TWO_BUGS, is_fixed, only_github

ACTIVE = "@everyone\n/merge\n::error::x ##[error]x ``` </details><img src=x> [a](http://a.invalid) fixes #1"


def hostile(audit):
    finding = audit.findings[0]
    finding.message = finding.cost = finding.fix = finding.rule = audit.compared_with = ACTIVE
    finding.related = [*finding.related, Related("a) @everyone\n/merge", 1, 1, ACTIVE)]
    finding.conditions, finding.evidence = [ACTIVE], [Evidence(ACTIVE)]
    audit.findings.append(replace(finding, fingerprint="other", path="a) @everyone\n/merge", related=[], patch=None))
    audit.gaps = [ACTIVE]
    return audit


def assert_inert(body):
    page = MarkdownIt().render(body)
    live = re.sub(r"<code.*?</code>", "", page, flags=re.DOTALL)
    assert "@everyone" in page
    assert not re.search(r'@everyone|<img|href="http://a\.invalid|#1', live)
    assert not re.search(r"^/", body, re.MULTILINE)


def test_text_from_the_audit_stays_text(job, host, repository):
    job.open(BUGGY.replace('"last.pt"))', '"last.pt"))  # @everyone <img src=x> #1'))
    job.review(hostile(job.audit()))
    assert len(host.comments) == 2
    for comment in host.comments:
        assert_inert(comment.body)
    repository.commit({"train.py": FIXED})
    # With a scope, the audit would say that it had not run the made-up rule.
    job.review(replace(job.audit(), scope=None))
    assert is_fixed(host.inline()[0])
    assert_inert(host.inline()[0].body)


def test_a_preview_holds_no_runner_commands(job):
    job.open()
    result = job.review(hostile(job.audit()), preview=True)
    shown = "\n".join([result.output, *result.messages])
    assert "::error::" in shown
    assert not re.search(r"^\s*::|##\[", shown, re.MULTILINE)


@only_github
def test_bodies_fit_the_limit_however_long_the_audit(job, host, repository):
    job.open()
    audit = job.audit()
    finding = audit.findings[0]
    long = "word @a " * 200
    finding.related = [Related(f"{n}{'p' * 900}", 1, 1, long) for n in range(30)]
    finding.evidence = [Evidence(long)] * 30
    audit.compared_with = "main"
    elsewhere = replace(finding, message=long, path="x.py", related=[], evidence=[], patch=None)
    audit.findings += [replace(elsewhere, fingerprint=f"f{n}") for n in range(200)]
    job.review(audit)
    assert "did not fit" in host.inline()[0].body
    assert "more findings" in host.summaries()[0].body
    repository.commit({"train.py": FIXED})
    job.review()
    assert is_fixed(host.inline()[0])


def test_markers_in_other_peoples_comments_count_for_nothing(job, host):
    job.open()
    job.review()
    for comment in host.comments:
        comment.author = "stranger"
    job.review()
    assert (len(host.inline()), len(host.summaries())) == (1, 1)


def test_nor_do_quoted_or_damaged_markers_of_our_own_account(job, host):
    job.open()
    job.review()
    for comment in host.comments:
        comment.body = f"Another tool saw:\n{comment.body}"
    host.add("<!-- training-auditor:finding AAAAA -->", "train.py", 1, 1)
    job.review()
    assert (len(host.inline()), len(host.summaries())) == (3, 2)


def test_an_audit_of_another_commit_is_refused(job, host, repository):
    job.open()
    audit = job.audit()
    audit.commit = repository.sha("main")
    with pytest.raises(UsageError, match="check out its head"):
        job.review(audit)
    assert host.comments == []


def test_lines_that_the_commit_lacks_are_neither_quoted_nor_commented_on(job, host, repository):
    job.open()
    (repository.folder / "train.py").write_text(BUGGY.replace("last.pt", "forged.pt"))
    job.review()
    (summary,) = host.comments
    assert "not those of the commit" in summary.body
    assert 'load("forged.pt")' not in summary.body


@only_github
@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda audit: setattr(audit, "commit", None), "names no commit"),
        (lambda audit: setattr(audit, "command", "gpus"), "listing of GPUs"),
        (lambda audit: setattr(audit.files, "scanned", 0), "no files"),
        (lambda audit: setattr(audit.findings[0], "path", "../x.py"), "not inside the project"),
        (lambda audit: setattr(audit.findings[0], "fingerprint", audit.findings[1].fingerprint), "of its own"),
    ],
)
def test_an_unusable_audit_is_refused_before_any_request(job, host, spoil, complaint):
    job.open(TWO_BUGS)
    spoil(audit := job.audit())
    with pytest.raises(UsageError, match=complaint):
        job.review(audit)
    assert host.requests == []


def test_a_redirect_to_another_host_is_not_followed(job, host, serve):
    other = serve(type(host))
    job.open()
    host.inject("GET ", Answer(302, {}, {"Location": f"{other.url}/user"}))
    with pytest.raises(UsageError, match="another host"):
        job.review()
    assert other.requests == []


@only_github
def test_a_redirect_within_the_host_is_followed(job, host):
    job.open()
    host.inject(host.post_inline, Answer(307, {}, {"Location": "/repos/lab/model/pulls/7/reviews"}))
    job.review()
    assert len(host.inline()) == 1


@only_github
def test_a_link_to_another_host_gives_only_the_page_number(job, host, repository, serve):
    other = serve(type(host))
    host.link_url, host.largest_page = other.url, 1
    job.open()
    repository.commit({"README.md": "A model\n"})
    job.review()
    assert other.requests == []
    assert len(host.inline()) == 1


def test_an_echoed_token_is_kept_out_of_errors(job, host):
    job.open()
    host.inject("GET ", Answer(401, {"message": f"Bad credentials: {TOKEN}"}))
    with pytest.raises(UsageError, match=r"Bad credentials: \*\*\*$"):
        job.review()


@only_github
def test_and_out_of_the_fallback(job, host):
    job.open()
    host.inject(host.post_inline, Answer(403, {"message": f"Not for {TOKEN}"}))
    shown = repr(job.review()) + (job.folder / "summary.md").read_text()
    assert "Not for ***" in shown
    assert TOKEN not in shown


def test_a_token_that_the_audit_recorded_is_not_posted(job, host):
    job.open()
    audit = job.audit()
    audit.findings[0].evidence = [Evidence(f"The job printed {TOKEN}")]
    job.review(audit)
    assert "The job printed" in host.inline()[0].body
    assert TOKEN not in host.inline()[0].body
