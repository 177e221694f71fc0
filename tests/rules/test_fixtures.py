"""Every fixture gives exactly the findings that its `# expect: rule-id [severity]` comments name.

For a line that cannot hold a comment, `expected.txt` has `path:line # expect: ...`. A fixture of an unproven rule
names the severity that the finding has without that doubt, so that it still tells a traced fault from a doubtful one.
"""

import re
from pathlib import Path

import pytest

from auditor.analysis.queries.certainty import severity_of
from auditor.pipeline.scanning import scan
from auditor.report import rule_reference
from auditor.rule.registry import all_rules

FIXTURES = Path(__file__).parents[2] / "fixtures"
EXPECTATION = re.compile(r"# expect: ([\w-]+)(?: (error|warning|note))?")

# A file under `rules/<id>/` is a project by itself. A folder is one project.
CASES = sorted(case for family in ("incidents", "rules", "twins") for case in FIXTURES.glob(f"{family}/*/*"))
CASES = [case for case in CASES if case.is_dir() or case.suffix == ".py"]


def expected_in(root):
    return sorted(
        (*place_of(file.relative_to(root).as_posix(), number, line), rule, severity or "warning")
        for file in files_of(root)
        for number, line in enumerate(file.read_text().splitlines(), 1)
        for rule, severity in EXPECTATION.findall(line)
    )


def files_of(case):
    files = case.rglob("*") if case.is_dir() else [case]
    return [file for file in files if file.is_file() and file.suffix != ".pyc"]


def severity_if_proven(finding):
    if not all_rules()[finding.rule].unproven:
        return finding.severity
    assert finding.severity == "note"
    return severity_of(finding.harm, set(finding.doubts) - {"unproven"})


def place_of(name, number, line):
    if name != "expected.txt":
        return name, number
    path, _, number = line.split()[0].partition(":")
    return path, int(number)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.relative_to(FIXTURES).as_posix())
def test_fixture(case, tmp_path):
    root = case
    if case.is_file():
        root = tmp_path
        (root / case.name).write_bytes(case.read_bytes())

    audit = scan([root], root=root, jobs=1, merge=False)

    assert (audit.files.skipped, audit.gaps) == ([], [])
    assert sorted((f.path, f.line, f.rule, severity_if_proven(f)) for f in audit.findings) == expected_in(root)


def test_the_demo_has_the_two_faults_that_the_readme_shows():
    audit = scan([FIXTURES / "demo"], root=FIXTURES / "demo", jobs=1)

    assert sorted(finding.rule for finding in audit.findings) == ["cuda-before-set-device", "unbounded-tensor-list"]


SCAN_RULES = [rule for rule in all_rules().values() if rule.check]


@pytest.mark.parametrize("rule", SCAN_RULES, ids=lambda rule: rule.id)
def test_each_rule_has_hits_and_look_alikes(rule):
    cases = [case for case in CASES if case.parent.name == rule.id]
    texts = ["".join(file.read_text() for file in files_of(case)) for case in cases]

    assert any(f"expect: {rule.id}" in text for text in texts)
    assert any("expect:" not in text for text in texts)


PRELUDE = """\
import os, threading, torch
import torch.distributed as dist
from lightning import Trainer
from lightning.pytorch.accelerators import find_usable_cuda_devices
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from transformers import AutoModelForCausalLM
model = nn.Linear(2, 2)
loader = torch.utils.data.DataLoader([])
"""


@pytest.mark.parametrize("rule", SCAN_RULES, ids=lambda rule: rule.id)
def test_the_documented_examples_are_true(rule, tmp_path):
    def rules_raised(example):
        root = tmp_path / str(len(list(tmp_path.iterdir())))
        root.mkdir()
        # An example that names its files is a whole project.
        if files := re.split(r"^# file: (\S+)\n", example, flags=re.M)[1:]:
            for name, text in zip(files[::2], files[1::2], strict=True):
                (root / name).write_text(text.rstrip() + "\n")
            return [(finding.rule, finding.severity) for finding in scan([root], root=root).findings]
        if rule.id == "import-time-cuda":
            start = "torch.cuda.set_device(int(os.environ['LOCAL_RANK']))\ndist.init_process_group('nccl')"
            source = f"{PRELUDE}{example}\n{start}\n"
        else:
            imports = "from transformers import Trainer, TrainingArguments\n" if "TrainingArguments" in example else ""
            indented = "".join(f"    {line}\n" for line in example.splitlines())
            source = f"{PRELUDE}{imports}if __name__ == '__main__':\n{indented}"
        (root / "train.py").write_text(source)
        return [(finding.rule, finding.severity) for finding in scan([root], root=root).findings]

    [(raised, severity)] = rules_raised(rule.text.bad)
    assert (raised, severity == "note") == (rule.id, rule.advisory or rule.unproven)
    assert rules_raised(rule.text.good) == []


def test_the_rule_reference_is_current():
    written = (FIXTURES.parent / "docs" / "rules.md").read_text(encoding="utf-8")

    assert written == rule_reference.render(rule.text for rule in all_rules().values()), "run `make docs`"
