"""Estimates, in the formats that people read."""

import pytest

from auditor.report import markdown, text
from tests.report import samples


@pytest.mark.parametrize("render", [text.render, markdown.render], ids=["text", "markdown"])
def test_each_size_has_its_answer_and_nothing_unknown_looks_clean(render):
    report = " ".join(render(samples.estimates()).split())
    for expected in ("54.0 GiB", "55.3 to 56.0 GiB", "does not fit", "28.0 GiB", "not estimated", "Batches vary"):
        assert expected in report
    assert "cannot be divided among 3 ranks" in report


def test_a_small_part_is_not_rounded_to_nothing():
    assert "buffers 16 MiB" in " ".join(text.render(samples.estimates()).split())


def test_the_page_draws_each_peak_against_the_capacity(visit):
    charts = visit(samples.estimates()).locator(".chart.memory").all()
    tops = [[chart.locator(part).bounding_box()["y"] for part in ("circle", "line.capacity")] for chart in charts]
    assert [peak < capacity for peak, capacity in tops] == [True, False]
    assert "train.py:24" in charts[0].inner_text()
