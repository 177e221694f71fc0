"""With the corrections off, an estimate has the very peak of a dry run with real tensors and real ranks."""

import json
from pathlib import Path

import pytest

from tests.estimate.harness import estimated
from tests.virtual.harness import completed, dry_run, project

IN_PLAIN_TORCH = ("one-gpu", "checkpointing", "accumulation", "autocast", "ddp", "fsdp1", "fsdp2")
WITH_LIBRARIES = ("lora", "zero1", "zero2", "zero3")


def peaks_in(folder):
    return json.loads((folder / "out/peaks.json").read_text())


@pytest.mark.parametrize(
    "ways", [IN_PLAIN_TORCH, pytest.param(WITH_LIBRARIES, marks=pytest.mark.slow)], ids=["torch", "libraries"]
)
def test_the_peaks_are_equal(tmp_path, monkeypatch, ways):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (project(tmp_path, "strategies") / "out").mkdir()
    script, options = tmp_path / "train.py", {"steps": 1000, "writable": [Path("out")]}

    real = completed(dry_run(script, *ways, whole_epochs=True, **options))
    real_peaks = peaks_in(tmp_path)
    (tmp_path / "out/peaks.json").unlink()
    hollow = estimated(script, *ways, devices=[2], corrections=False, **options)

    assert peaks_in(tmp_path) == real_peaks and tuple(real_peaks) == ways
    assert min(real_peaks.values()) > 5_000_000
    [first_rank] = (process for process in real.run.processes if process.rank == 0)
    assert hollow.estimates[0].peak.allocated_bytes == first_rank.devices[0].peak_allocated_bytes
