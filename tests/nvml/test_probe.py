"""The probe's search for the call that opens a context, in real torch with stand-ins for its native CUDA calls."""

import json
import linecache
import os
import subprocess
import sys
from pathlib import Path

import pytest

from auditor.dryrun.nvml.probe_records import inside_view
from auditor.model.gpu_recording import GpuState

JOBS = Path(__file__).with_name("jobs")
GPUS = [GpuState(index=0, uuid="GPU-first"), GpuState(index=1, uuid="GPU-second")]
TRACEABLE = ["first_call", "after_a_query", "named_device", "library_thread", "compiled_model"]
UNTRACEABLE = ["outside_torch", "own_profiler"]
OTHERS = ["thread_that_initialises", "no_cuda", "forked_worker"]


@pytest.fixture(scope="module")
def view_of():
    done = subprocess.run(
        [sys.executable, JOBS / "open_contexts.py", *TRACEABLE, *UNTRACEABLE, *OTHERS],
        env={**os.environ, "PYTHONPATH": str(JOBS / "site-packages")},
        capture_output=True,
        text=True,
        timeout=300,
    )
    records = dict(map(json.loads, done.stdout.splitlines()))

    def view(name):
        assert name in records, done.stderr
        return inside_view(records[name], GPUS, GPUS)

    return view


def source_of(opening):
    frame = opening.user_frames[-1]
    return linecache.getline(frame.path, frame.line)


@pytest.mark.parametrize("name", TRACEABLE)
def test_each_context_is_traced_to_its_line(view_of, name):
    view = view_of(name)
    assert "# the stray" in source_of(view.openings[0])
    assert view.openings[0].main_thread == ("thread" not in name)
    assert "set_device(1)" in source_of(view.openings[1])
    assert (view.openings[1].call, view.selected) == ("torch.cuda.set_device", 1)
    assert view.peak_allocated == {0: 512, 1: 1024}


def test_a_thread_may_be_the_first_to_use_cuda(view_of):
    assert "# the stray" in source_of(view_of("thread_that_initialises").openings[0])


@pytest.mark.parametrize("name", UNTRACEABLE)
def test_a_context_that_opens_unseen_is_found_and_blamed_on_no_line(view_of, name):
    assert view_of(name).openings[0] is None


def test_the_driver_is_not_asked_before_the_job_starts_it(view_of):
    assert view_of("no_cuda").openings == {}


def test_the_driver_is_not_asked_in_a_forked_worker(view_of):
    assert list(view_of("forked_worker").openings) == [1]
