"""Findings survive renaming, import aliasing, and moving code into a helper or another module. So does silence."""

import ast
import os
import random
import re
import shutil
import zlib

import pytest

from auditor.pipeline.scanning import scan
from tests.rules import refactorings
from tests.rules.test_fixtures import CASES, FIXTURES, files_of, severity_if_proven

REFACTORINGS = (
    refactorings.rename,
    refactorings.alias_imports,
    refactorings.extract_helpers,
    refactorings.move_to_another_module,
)
# Early CUDA work has the first name at a module's top level, and the second in a function.
SAME_FAULT = {"import-time-cuda": "cuda-before-set-device"}
# A fixture's name is its seed, so adding one changes no other's draw. Each round draws other changes.
ROUND = int(os.environ.get("AUDIT_REFACTORING_ROUND", "0"))


def scripts_of(case):
    return sorted(file for file in files_of(case) if file.suffix == ".py")


def faults_after(case, steps, seed, root):
    if case.is_dir():
        shutil.copytree(case, root, dirs_exist_ok=True)
    scripts, chance = scripts_of(case), random.Random(seed)
    # What another file spells may be this one's interface.
    words = {file: set(re.findall(r"\w+", file.read_text())) for file in scripts}
    for original in scripts:
        script, tree = (
            root / original.relative_to(case if case.is_dir() else case.parent),
            ast.parse(original.read_text()),
        )
        shared = set().union(*(spelt for file, spelt in words.items() if file != original))
        for step in steps:
            if added := step(tree, chance, shared) if step is refactorings.rename else step(tree, chance):
                script.with_name(added[0]).write_text(added[1])
            tree = ast.parse(ast.unparse(tree))
        script.write_text(ast.unparse(tree))
    audit = scan([root], root=root, jobs=1, merge=False)
    assert (audit.files.skipped, audit.gaps) == ([], [])
    return sorted(
        (SAME_FAULT.get(finding.rule, finding.rule), severity_if_proven(finding)) for finding in audit.findings
    )


def seed_of(case):
    return zlib.crc32(case.relative_to(FIXTURES).as_posix().encode()) + ROUND


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if scripts_of(case)],
    ids=lambda case: case.relative_to(FIXTURES).as_posix(),
)
def test_the_findings_stay_the_same(tmp_path_factory, case):
    seed = seed_of(case)
    chance = random.Random(seed)
    steps = [step for step in REFACTORINGS if chance.random() < 0.6] or REFACTORINGS
    if len(scripts_of(case)) > 1:
        # A module beside a file of a package would not be on the import path.
        steps = [step for step in steps if step is not refactorings.move_to_another_module] or [refactorings.rename]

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
