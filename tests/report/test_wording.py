"""Sizes, lists and the rule reference."""

import pytest

from auditor.model.units import GIB, KIB, MIB, format_bytes
from auditor.report import rule_reference
from auditor.report.wording import capitalised, numbered
from tests.report import samples


@pytest.mark.parametrize(
    ("size", "shown"),
    [
        (0, "0 B"),
        (4000, "4,000 B"),
        (-4000, "-4,000 B"),
        (100 * KIB, "100 KiB"),
        (MIB, "1 MiB"),
        (1.5 * MIB, "1.5 MiB"),
        (2397 * MIB, "2,397 MiB"),
        (10 * GIB, "10 GiB"),
        (29.07 * GIB, "29.1 GiB"),
    ],
)
def test_sizes(size, shown):
    assert format_bytes(size) == shown


def test_runs_of_numbers_are_joined():
    assert numbered("GPU", [3, 3]) == "GPU 3"
    assert numbered("GPU", [9, 0, 1, 2, 5, 6]) == "GPUs 0-2, 5, 6, 9"


def test_names_keep_their_case_at_the_start_of_a_sentence():
    assert capitalised("every rank loads it") == "Every rank loads it"
    for sentence in ("train.py crashed", "cuda:0 is full", "kept_losses grows", "`total` grows"):
        assert capitalised(sentence) == sentence


def test_a_rules_text_cannot_break_the_markdown_reference():
    rule = samples.rule_text("odd", summary="a | b <c> `*d*`", bad='fence = "```"')
    page = rule_reference.render([rule])
    assert r"| [`odd`](#odd) | device | scan | a \| b \<c> `*d*` |" in page
    assert '````python\nfence = "```"\n````' in page
