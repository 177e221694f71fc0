"""Markdown, as cmark-gfm (GitHub's parser) reads it."""

import re
from html.parser import HTMLParser

import pytest
from cmarkgfm import github_flavored_markdown_to_html
from cmarkgfm.cmark import Options
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.model.finding import Location, Related
from auditor.report import markdown
from auditor.report.markdown.inert import code, fenced, prose
from tests.report import samples

ACTIVE = [
    *("@team", "#12", "GH-12", "a/b#1", "!12", "~bug", "%v1", '%"v 1"', "&12", "$12", "PROJ-12", "9f2c41d", ":+1:"),
    *("/close", "<img>", "<!--", "&#64;team", "[a](b)", "![a](b)", "[^1]", "https://example.org", "www.example.org"),
    *("a@example.org", "**a**", "_a_", "~~a~~", "$a$", ">>>"),
]
PUNCTUATION = ["`", "``", "```", " ", "\n", "\n\n", "\\", "-", "+", "1.", "=", "|", "(", ")", ".", "word", "    "]
texts = st.lists(st.sampled_from(ACTIVE + PUNCTUATION * 2), max_size=10).map("".join)
seeded = settings(derandomize=True, deadline=None, max_examples=400, database=None)
# What the services look for in the rendered text, outside code.
REFERENCE = re.compile(r'[@#~&$]|[!%][\w"]|:\S+:|://|www\.|[A-Z]{2}-\d|[0-9a-f]{7}')


class Rendered(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text, self.live, self._in_code = [], "", "", False
        self.feed(github_flavored_markdown_to_html(source, options=Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self._in_code = tag == "code"

    def handle_endtag(self, tag):
        self._in_code = False

    def handle_comment(self, data):
        self.tags.append("comment")

    def handle_data(self, data):
        self.text += data
        self.live += " " if self._in_code else data


@pytest.mark.parametrize("word", ACTIVE)
def test_what_could_act_is_shown_as_code(word):
    page = Rendered(prose(f"see {word} here"))
    assert page.text == f"see {word} here\n"
    assert page.tags == ["p", "code"]
    assert word not in page.live


def test_ordinary_prose_is_left_alone():
    text = "Each rank's `loss` (4,000 B/step, 50% of it) stays in train.py: it is a well-known leak!"
    assert prose(text) == text


@seeded
@given(texts)
def test_prose_is_one_inert_paragraph_that_loses_no_word(text):
    written = prose(text)
    page = Rendered(written)
    assert set(page.tags) <= {"p", "code"}
    assert not REFERENCE.search(page.live)
    assert "\n" not in written
    assert not written.startswith("/")
    assert re.sub(r"[`\s]", "", page.text) == re.sub(r"[`\s]", "", text)


@seeded
@given(texts.filter(str.strip))
def test_code_shows_its_text_exactly(text):
    page = Rendered(code(text))
    assert (page.tags, page.text) == (["p", "code"], text.replace("\n", r"\n") + "\n")


@seeded
@given(texts.filter(bool))
def test_nothing_leaves_a_fence(text):
    written = fenced(text, "python")
    page = Rendered(f"{written}\n\nafter")
    assert (page.tags, page.text) == (["pre", "code", "p"], f"{text}\n\nafter\n")
    assert not re.search("^/", written, re.MULTILINE)


@pytest.mark.parametrize("build", samples.ALL.values(), ids=samples.ALL)
def test_no_text_of_an_audit_becomes_markup(build):
    written = markdown.render(samples.poisoned(build(), " ` \n\n```\n" + "\n".join(ACTIVE)))
    page, harmless = Rendered(written), Rendered(markdown.render(build()))
    assert [tag for tag in page.tags if tag != "code"] == [tag for tag in harmless.tags if tag != "code"]
    assert not REFERENCE.search(page.live)
    assert not re.search("^/", written, re.MULTILINE)


def test_a_finding_gives_its_cost_chain_verdict_and_fix():
    audit = samples.cpu_run()
    shown = Rendered(markdown.finding_markdown(audit.findings[1], audit)).text
    parts = [
        "Warning: Net.losses gains a tensor",
        "unbounded-tensor-list at nets/model.py:13",
        "Cost: Memory grows on every rank",
        "nets/model.py:9 the list is made here",
        "self.losses = []",
        "Verdict: confirmed",
        "grew by 4,000 B per step",
        "Fix: Keep loss.item()",
    ]
    assert sorted(parts, key=shown.index) == parts


def test_the_diff_can_make_way_for_a_suggestion():
    audit = samples.change()
    assert "```diff" in markdown.finding_markdown(audit.findings[1], audit)
    assert "```diff" not in markdown.finding_markdown(audit.findings[1], audit, diff=False)


def test_a_long_chain_keeps_both_ends():
    chain = [Related("a.py", line, line, f"step {line}") for line in range(1, 101)]
    finding = samples.finding(Location("a.py"), related=chain)
    shown = markdown.finding_markdown(finding, samples.audit_of([finding]))
    assert re.findall(r"step (\d+)", shown) == [str(line) for line in (*range(1, 11), *range(91, 101))]
    assert "(80 more steps)" in shown


def test_a_huge_audit_still_fits_a_job_summary():
    report = markdown.render(samples.audit_of([samples.import_time()] * 3000))
    assert len(report.encode()) < 2**20
    assert f"{3000 - report.count('**Error:**'):,} more findings did not fit" in report
