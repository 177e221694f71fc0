"""Patches, comparisons and unused suppressions, in the reports that people read."""

import pytest

from auditor.model.finding import Edit, Patch
from auditor.report import markdown, text
from auditor.report.patch import diff_of, fixable
from tests.report import samples

SUMMARY = [
    "Found 1 new error and 2 new warnings",
    "Compared with the merge base with main; 2 known findings are not shown.",
    "1 suppression comment is unused.",
    "1 finding is fixable with audit fix, and 1 more with --unsafe.",
    "device-map reports nothing here",
    "train.py:13",
    "Keep MEAN on the CPU. audit fix --unsafe applies it.",
    "Load onto the CPU. audit fix applies it.",
]
BEFORE = "MEAN = torch.tensor([0.485, 0.456, 0.406]).cuda()"
AFTER = BEFORE.removesuffix(".cuda()")


@pytest.mark.parametrize("report", [text, markdown])
def test_the_summary(report):
    shown = report.render(samples.change()).replace("`", "")
    assert [sentence for sentence in SUMMARY if sentence not in shown] == []


def test_a_patch_is_a_diff():
    assert f"     nets/model.py:3\n     - {BEFORE}\n     + {AFTER}\n" in text.render(samples.change())
    assert f"```diff\n@@ nets/model.py:3 @@\n-{BEFORE}\n+{AFTER}\n```" in markdown.render(samples.change())


def test_the_page_shows_the_summary_and_the_diff(visit):
    page = visit(samples.change())
    shown = page.inner_text("main")
    assert [sentence for sentence in SUMMARY if sentence not in shown] == []
    assert (page.inner_text("#finding-1 del"), page.inner_text("#finding-1 ins")) == (BEFORE, AFTER)
    assert page.locator("#finding-3 .diff").count() == 0


def test_nothing_new_is_not_called_no_findings():
    report = text.render(samples.audit_of(compared_with="the baseline", known=["a1"]))
    assert report.startswith("No new findings.")
    assert "1 known finding is not shown" in report


def test_an_insertion_keeps_its_line_as_context():
    patch = Patch("Select first", True, (Edit("a.py", 2, 1, 2, 1, "select()\n"),))
    assert diff_of(patch, {"a.py": {2: "work()"}}) == [("@", "a.py:2"), ("+", "select()"), (" ", "work()")]
    assert diff_of(patch, {}) == []


def test_fixable_findings_are_counted_by_safety():
    unsafe, safe, unpatched = samples.change().findings
    assert fixable([unpatched]) == ""
    assert fixable([safe, safe]) == "2 findings are fixable with `audit fix`."
    assert fixable([unsafe, unpatched]) == "1 finding is fixable with `audit fix --unsafe`."
