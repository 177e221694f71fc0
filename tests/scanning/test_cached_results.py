"""A cached scan gives what a fresh one would, whatever changed in between."""

import functools
import os
import sys
import time
from pathlib import Path

import pytest

from auditor.analysis.jobs import interpreting
from auditor.pipeline import checking, render, scan
from auditor.sources.files.cache import KEPT_DAYS
from auditor.sources.project import Project

TRAIN = """\
import os
import torch
import torch.distributed as dist
import helpers

def main():
    dist.init_process_group("nccl")
    helpers.prepare()
    torch.ones(1).cuda()
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))

if __name__ == "__main__":
    main()
"""
IDLE = "def prepare():\n    pass\n"
SELECTS = "import os, torch\ndef prepare():\n    torch.cuda.set_device(int(os.environ['LOCAL_RANK']))\n"
ENGINE = "import deepspeed\nif __name__ == '__main__':\n    deepspeed.initialize(model=None, config='ds.json')\n"
SOUND, MISSPELT = '{"train_batch_size": 8}', '{"train_batch_size": 8, "zero_optimisation": {"stage": 2}}'
TRAINER = "import lightning\nif __name__ == '__main__':\n    lightning.Trainer(devices=2).fit(None)\n"
LOADS = "import torch\ndef resume(model, path):\n    model.load_state_dict(torch.load(path))\n"
LAUNCH = "torchrun --nproc_per_node=2 train.py\n"

# A project, and a change that alters its audit without touching the file that is analysed.
CHANGES = {
    "an import is edited": ({"train.py": TRAIN, "helpers.py": IDLE}, {"helpers.py": SELECTS}),
    "an import appears": ({"train.py": TRAIN}, {"helpers.py": IDLE}),
    "an import goes": ({"train.py": TRAIN, "helpers.py": SELECTS}, {"helpers.py": None}),
    "a package hides a module": ({"train.py": TRAIN, "helpers.py": IDLE}, {"helpers/__init__.py": SELECTS}),
    "an ignored import is edited": (
        {"train.py": TRAIN, "helpers.py": IDLE, ".gitignore": "helpers.py"},
        {"helpers.py": SELECTS},
    ),
    "a config is edited": ({"train.py": ENGINE, "ds.json": SOUND}, {"ds.json": MISSPELT}),
    "an ignored config appears": ({"train.py": ENGINE, ".gitignore": "ds.json"}, {"ds.json": MISSPELT}),
    "a launch command appears": ({"train.py": TRAINER}, {"run.sh": LAUNCH.replace("2", "4")}),
    "a sourced script is edited": (
        {"train.py": TRAINER, "run.sh": "source sizes.sh\n" + LAUNCH.replace("2", "$N"), "sizes.sh": "N=2\n"},
        {"sizes.sh": "N=4\n"},
    ),
    "a version is pinned": ({"train.py": TRAINER}, {"requirements.txt": "lightning==2.1.0\n"}),
    "a setting is added": (
        {"train.py": TRAIN, "helpers.py": IDLE},
        {"audit.toml": "device_selectors = ['helpers.prepare']\n"},
    ),
    "a neighbour starts ranks": (
        {"kit/__init__.py": "", "kit/saving.py": LOADS, "kit/other.py": "x = 1\n"},
        {"kit/other.py": "def start(dist):\n    dist.init_process_group('nccl')\n"},
    ),
}


def result_of(root, **options):
    return render(scan(root, root=root, **options), "json")


@pytest.fixture
def analysed(monkeypatch):
    """The names of the files whose jobs are interpreted."""
    names, analyse = [], interpreting.analyse_job

    @functools.wraps(analyse)
    def counted(project, store, script, *rest):
        names.append(script.name)
        return analyse(project, store, script, *rest)

    monkeypatch.setattr(checking, "CAN_FORK", False)
    monkeypatch.setattr(interpreting, "analyse_job", counted)
    return names


@pytest.mark.parametrize(("files", "change"), CHANGES.values(), ids=CHANGES)
def test_a_change_that_matters_is_seen(write, files, change):
    root = write(files)
    before = scan(root, root=root)
    write(change)
    after = scan(root, root=root)

    assert (after.findings, after.jobs) != (before.findings, before.jobs)
    assert render(after, "json") == result_of(root, cache=False)


def test_only_the_jobs_that_read_a_changed_file_are_analysed_again(write, analysed):
    root = write({"train.py": TRAIN, "helpers.py": IDLE, "engine.py": ENGINE, "ds.json": SOUND})
    first = result_of(root)
    assert (sorted(analysed), result_of(root)) == (["engine.py", "train.py"], first)
    assert len(analysed) == 2

    write({"helpers.py": f"{IDLE}x = 1\n"})
    result_of(root)
    assert analysed[2:] == ["train.py"]


def test_other_rules_and_assumptions_get_their_own_results(write):
    root = write({"train.py": TRAIN, "helpers.py": IDLE})
    results = [result_of(root, **options) for options in ({}, {"select": ["config"]}, {"assume": ["torch==2.1"]}, {})]
    assert len(set(results)) == 3
    assert results[0] == results[3]


def test_the_result_of_a_failed_rule_is_not_kept(write, monkeypatch):
    root = write({"train.py": TRAIN, "helpers.py": IDLE})
    with monkeypatch.context() as patch:
        patch.setattr("auditor.analysis.timeline.timeline.Timeline.of", lambda *_: [1 / 0], raising=True)
        assert scan(root, root=root).findings == []
    assert [finding.rule for finding in scan(root, root=root).findings] == ["cuda-before-set-device"]


def test_whatever_an_analysis_opens_is_among_the_facts_of_its_result(monorepo, monkeypatch):
    """A read that goes round `sources/files/reading.py` would leave stale results in the cache."""
    opened, unnoted, check = None, [], checking.Checker._check

    def watch(event, arguments):
        if opened is not None and event in ("open", "os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            opened.append(str(arguments[0]))

    def watched(self, analyse, task):
        nonlocal opened
        opened = []
        checked, answers = check(self, analyse, task)
        inside, opened = [path for path in opened if Path(path).is_relative_to(monorepo)], None
        unnoted.append(set(inside) - {part for question in answers for part in question})
        return checked, answers

    def unwatched(search):
        def run(*arguments):
            nonlocal opened
            so_far, opened = opened, None
            found, opened = search(*arguments), so_far
            return found

        return run

    sys.addaudithook(watch)
    # A search of the whole project is kept as its outcome.
    for name in ("importers", "first_mention", "names_config"):
        monkeypatch.setattr(Project, name, unwatched(getattr(Project, name)))
    monkeypatch.setattr(checking, "CAN_FORK", False)
    monkeypatch.setattr(checking.Checker, "_check", watched)
    scan(monorepo, root=monorepo, cache=False)

    assert len(unnoted) > 20
    assert not any(unnoted)


def cut(entries):
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-9])


def altered(entries):
    for entry in entries:
        entry.write_bytes(entry.read_bytes().replace(b'"warning"', b'"note"').replace(b'"cuda"', b'"half"'))


def swapped(entries):
    contents = [entry.read_bytes() for entry in entries]
    for entry, content in zip(entries, contents[1:] + contents[:1], strict=True):
        entry.write_bytes(content)


def pipes_and_folders(entries):
    for number, entry in enumerate(entries):
        entry.unlink()
        os.mkfifo(entry) if number % 2 else entry.mkdir()


@pytest.mark.parametrize("damage", [cut, altered, swapped, pipes_and_folders])
def test_a_damaged_cache_changes_nothing(write, cache, damage):
    root = write({"train.py": TRAIN, "helpers.py": IDLE, "run.sh": LAUNCH})
    sound = result_of(root)
    entries = sorted(cache.rglob("*.entry"))
    assert {entry.parent.name for entry in entries} == {"lowered", "results"}

    damage(entries)

    assert result_of(root) == result_of(root) == sound


def test_a_cache_that_cannot_be_written_changes_nothing(write, cache, monkeypatch):
    root = write({"train.py": TRAIN, "helpers.py": IDLE})
    result_of(root)
    stored = {entry: entry.read_bytes() for entry in cache.rglob("*.entry")}
    write({"helpers.py": SELECTS})

    def refuse(*arguments, **options):
        raise PermissionError  # file modes do not stop root

    monkeypatch.setattr("tempfile.mkstemp", refuse)

    assert result_of(root) == result_of(root, cache=False)
    assert {entry: entry.read_bytes() for entry in cache.rglob("*.entry")} == stored


def test_old_entries_are_deleted(write, cache):
    root = write({"train.py": TRAIN, "helpers.py": IDLE})
    result_of(root)
    old, long_ago = set(cache.rglob("*.entry")), time.time() - (KEPT_DAYS + 1) * 86_400
    for file in cache.rglob("*"):
        os.utime(file, (long_ago, long_ago))

    other = write({"other/note.py": "x = 1"}) / "other"
    result_of(other)

    assert set(cache.rglob("*.entry"))
    assert old.isdisjoint(cache.rglob("*.entry"))
