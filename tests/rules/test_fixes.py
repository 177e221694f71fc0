"""Every fix of every fixture: the result parses, the finding is gone, none is new, and a second run changes nothing."""

import ast
import shutil
from collections import Counter
from pathlib import Path

import pytest

from auditor.fixing.changeset import plan_changes
from auditor.pipeline.fixing import fix
from auditor.pipeline.scanning import scan
from auditor.pipeline.trials import on_copies
from tests.rules.test_fixtures import files_of

FIXTURES = Path(__file__).parents[2] / "fixtures"
FIXABLE = [
    "auto-select-gpus",
    "checkpointing-ineffective",
    "config-unknown-key",
    "cuda-before-set-device",
    "device-map",
    "eval-without-no-grad",
    "global-rank-as-device",
    "load-without-map-location",
    "missing-set-epoch",
    "node-rank-expanded-early",
    "reentrant-checkpoint-ddp",
    "retained-graph",
    "sbatch-without-srun",
    "spawn-without-main-guard",
]
CASES = [
    case
    for family in ("incidents", "rules")
    for case in sorted(FIXTURES.glob(f"{family}/*/*"))
    if any(f"# expect: {rule}" in file.read_text() for file in files_of(case) for rule in FIXABLE)
]


def copy_of(case, folder):
    if case.is_dir():
        return Path(shutil.copytree(case, folder / "project"))
    (folder / "project").mkdir(parents=True)
    return Path(shutil.copy(case, folder / "project")).parent


def findings_in(root):
    audit = scan([root], root=root, jobs=1, merge=False)
    assert (audit.files.skipped, audit.gaps) == ([], [])
    return audit.findings


def tally(findings):
    return Counter((finding.rule, finding.path, finding.message) for finding in findings)


def contents(root):
    return {file: file.read_bytes() for file in root.rglob("*") if file.is_file()}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.relative_to(FIXTURES).as_posix())
def test_every_fix_holds(case, tmp_path):
    root = copy_of(case, tmp_path)
    before = findings_in(root)
    fixable = [finding for finding in before if finding.patch]

    for patch in {finding.patch for finding in fixable}:
        fixed = [finding for finding in fixable if finding.patch == patch]
        changes = plan_changes(root, fixed)
        assert changes.fixed == fixed
        with on_copies(changes.files(changes.after)):
            for name, content in changes.after.items():
                if str(name).endswith(".py"):
                    ast.parse(content)
            assert tally(findings_in(root)) <= tally(before) - tally(fixed)

    first = fix([root], root=root, unsafe=True)
    assert (first.changes.fixed, first.objections) == (fixable, [])
    assert first.outcome == ("applied" if fixable else "planned")

    written = contents(root)
    assert not fix([root], root=root, unsafe=True).changes.fixed
    assert contents(root) == written


@pytest.mark.parametrize("rule", FIXABLE)
def test_the_fixtures_exercise_each_fix(rule, tmp_path):
    roots = (copy_of(case, tmp_path / case.name) for case in CASES if case.parent.name == rule)

    assert any(finding.rule == rule and finding.patch for root in roots for finding in findings_in(root))


def test_a_list_that_would_still_grow_gets_no_fix(tmp_path):
    [finding] = findings_in(copy_of(FIXTURES / "incidents/1-memory-per-rank/bad", tmp_path))

    assert finding.patch is None
