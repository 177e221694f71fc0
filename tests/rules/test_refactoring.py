"""Findings survive renaming, import aliasing, and moving code into a helper or another module. So does silence."""

import ast
import os
import random
import shutil
import zlib

import pytest

from auditor.pipeline.scanning import scan
from tests.rules import refactorings
from tests.rules.test_fixtures import CASES, FIXTURES, files_of

REFACTORINGS = (
    refactorings.rename,
    refactorings.alias_imports,
    refactorings.extract_helpers,
    refactorings.move_to_another_module,
)
# Early CUDA work has the first name at a module's top level, and the second in a function.
SAME_FAULT = {"import-time-cuda": "cuda-before-set-device"}
# A fixture's name is its seed, so adding one changes no other's draw. Each round draws other fixtures and changes.
ROUND, ONE_IN = int(os.environ.get("AUDIT_REFACTORING_ROUND", "0")), 5


def script_of(case):
    scripts = [file for file in files_of(case) if file.suffix == ".py"]
    return scripts[0] if len(scripts) == 1 else None


def faults_after(case, steps, seed, root):
    if case.is_dir():
        shutil.copytree(case, root, dirs_exist_ok=True)
    script = root / script_of(case).relative_to(case if case.is_dir() else case.parent)
    tree, chance = ast.parse(script_of(case).read_text()), random.Random(seed)
    for step in steps:
        if added := step(tree, chance):
            script.with_name(added[0]).write_text(added[1])
        tree = ast.parse(ast.unparse(tree))
    script.write_text(ast.unparse(tree))
    audit = scan([root], root=root, jobs=1)
    assert (audit.files.skipped, audit.gaps) == ([], [])
    return sorted((SAME_FAULT.get(finding.rule, finding.rule), finding.severity) for finding in audit.findings)


def seed_of(case):
    return zlib.crc32(case.relative_to(FIXTURES).as_posix().encode()) + ROUND


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if script_of(case) and seed_of(case) % ONE_IN == 0],
    ids=lambda case: case.relative_to(FIXTURES).as_posix(),
)
def test_the_findings_stay_the_same(tmp_path_factory, case):
    seed = seed_of(case)
    chance = random.Random(seed)
    steps = [step for step in REFACTORINGS if chance.random() < 0.6] or REFACTORINGS

    before = faults_after(case, [], seed, tmp_path_factory.mktemp("before"))
    after = faults_after(case, steps, seed, tmp_path_factory.mktemp("after"))

    assert after == before


@pytest.mark.parametrize("step", REFACTORINGS, ids=lambda step: step.__name__)
def test_each_refactoring_changes_the_script_and_keeps_its_result(step, tmp_path, monkeypatch, capsys):
    source = "from math import floor\ndef half(n):\n    m = n / 2\n    m += 1\n    return floor(m)\nprint(half(7))"
    tree = ast.parse(source)
    if added := step(tree, random.Random(1)):
        (tmp_path / added[0]).write_text(added[1])
    monkeypatch.syspath_prepend(tmp_path)

    exec(ast.unparse(tree), {})

    assert ast.dump(tree) != ast.dump(ast.parse(source)) and capsys.readouterr().out == "4\n"
