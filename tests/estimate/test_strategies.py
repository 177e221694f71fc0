"""With the corrections off, an estimate has the very peak of a dry run with real tensors and real ranks."""

import json
from pathlib import Path

import pytest

from tests.estimate.harness import estimated
from tests.virtual.harness import completed, dry_run, project

ON_ONE_GPU = ("one-gpu", "checkpointing", "accumulation", "autocast", "lora")
WAYS = (*ON_ONE_GPU, "ddp", "fsdp1", "fsdp2", "zero1", "zero2", "zero3")


def peaks_of(folder, run):
    (project(folder, "strategies") / "out").mkdir()
    audit = run(folder / "train.py", *WAYS, steps=1000, writable=[Path("out")])
    return audit, json.loads((folder / "out/peaks.json").read_text())


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    def run(*arguments, **options):
        return completed(dry_run(*arguments, whole_epochs=True, **options))

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        return peaks_of(tmp_path_factory.mktemp("real"), run)


@pytest.fixture(scope="module")
def hollow(tmp_path_factory):
    def run(*arguments, **options):
        return estimated(*arguments, devices=[2], corrections=False, **options)

    return peaks_of(tmp_path_factory.mktemp("hollow"), run)


@pytest.mark.parametrize("way", WAYS)
def test_the_peaks_are_equal(real, hollow, way):
    assert hollow[1][way] == real[1][way] > 5_000_000


def test_the_reported_peak_is_that_of_the_dry_run(real, hollow):
    [first_rank] = (process for process in real[0].run.processes if process.rank == 0)
    assert hollow[0].estimates[0].peak.allocated_bytes == first_rank.devices[0].peak_allocated_bytes
