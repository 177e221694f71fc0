"""A seeded part of `make fuzz`, without atheris."""

from dataclasses import replace
from random import Random

import pytest

from auditor.rule.registry import all_rules
from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_mutated_samples_cause_no_internal_error(tmp_path, name):
    target, random = TARGETS[name], Random(name)
    samples = target.samples()

    for _ in range(4 if name.startswith("scan") else 60):
        target.run(tmp_path / "project", target.mutate(random.choice(samples), random))


@pytest.mark.parametrize("name", [name for name in TARGETS if name.startswith("scan")])
def test_a_bug_that_the_scan_survives_is_noticed(tmp_path, monkeypatch, name):
    rule = all_rules()["config-syntax"]
    monkeypatch.setitem(all_rules(), rule.id, replace(rule, check=lambda timeline: 1 / 0))
    target = TARGETS[name]

    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        target.run(tmp_path / "project", target.samples()[0])
