"""Joining the driver's lists to a dry run's processes."""

import os
import threading

import pynvml

from auditor.dryrun.nvml import GpuSampler, choose_gpus
from tests.nvml.machine import HOST_PID, INCIDENT_ROWS, MIB
from tests.nvml.recordings import (
    ONE,
    RANK_PIDS,
    THREE,
    TWO,
    ZERO,
    frame,
    identities,
    initialised,
    opened,
    record,
    sampled,
    selected,
)

FAULTY = [(0, ZERO, 6000), (0, ONE, 799), (1, ONE, 6000)]
INSIDE = {
    ZERO: [initialised(0, 1), opened(0), selected(0)],
    ONE: [initialised(0, 1), opened(0), opened(1), selected(1)],
}


def strays(recording):
    return [(s.rank, s.device, s.driver_bytes and s.driver_bytes // MIB) for s in recording.strays]


def test_incident_5_in_a_dry_run(machine):
    machine.with_cards(10).hold(*((gpu, HOST_PID + gpu, 20000) for gpu in range(5)))
    rows = [(gpu, RANK_PIDS[pid - 31955], mib) for gpu, pid, mib in INCIDENT_ROWS]
    recording = sampled(machine, rows, ranks=4)
    assert strays(recording) == [(1, 5, 799), (2, 5, 799), (3, 5, 799)]
    assert [(rank.own_device, rank.default_device) for rank in recording.placements] == [(5, 5), (6, 5), (7, 5), (8, 5)]
    assert recording.notes == []
    assert pynvml.nvmlLib.stand_in_users() == 0


def test_a_context_is_kept_at_its_peak_after_its_process_has_gone(machine):
    machine.with_cards(2)
    sampler = GpuSampler(choose_gpus(2, {}))
    for rows in ([(0, ONE, 300)], FAULTY, [(0, ONE, 500)], []):
        machine.release()
        machine.hold(*rows)
        sampler.sample([ZERO, ONE])
    assert strays(sampler.finish(identities([ZERO, ONE]), {})) == [(1, 0, 799)]


def test_samples_are_joined_by_uuid_when_indices_shift(machine):
    machine.with_cards(3).hold((0, HOST_PID, 9000))
    sampler = GpuSampler(choose_gpus(2, {}))
    machine.hold((1, ZERO, 6000), (1, ONE, 799), (2, ONE, 6000))
    del machine.cards[0]
    machine.save()
    sampler.sample([ZERO, ONE])
    assert strays(sampler.finish(identities([ZERO, ONE]), {})) == [(1, 1, 799)]


def test_torchs_device_numbers_are_joined_by_uuid(machine):
    line = frame("train.py", 7)
    records = {
        ZERO: [initialised(1, 0), opened(0), selected(0)],
        ONE: [initialised(1, 0), opened(0, line), opened(1), selected(1, [(0, 512), (1, 4096)])],
    }
    recording = sampled(machine.with_cards(2), [(1, ZERO, 6000), (1, ONE, 799), (0, ONE, 6000)], records=records)
    (stray,) = recording.strays
    assert (stray.device, stray.peak_allocated_bytes, stray.opening.stack[0].line) == (1, 512, 7)


def test_a_job_that_sets_its_own_mask(machine):
    records = {
        pid: [initialised(card, environment={"CUDA_VISIBLE_DEVICES": str(card)}), opened(0), selected(0)]
        for pid, card in ((ZERO, 2), (ONE, 3))
    }
    recording = sampled(machine.with_cards(4), [(2, ZERO, 6000), (3, ONE, 6000)], records=records)
    assert (strays(recording), [rank.own_device for rank in recording.placements]) == ([], [2, 3])
    assert "GPU 2, which was not chosen" in recording.notes[0]


def test_ranks_that_all_stay_on_the_first_gpu(machine):
    records = dict.fromkeys((ZERO, ONE), INSIDE[ZERO])
    recording = sampled(machine.with_cards(2), [(0, ZERO, 6000), (0, ONE, 6000)], records=records)
    assert strays(recording) == [(1, 0, 6000)]


def test_a_model_split_over_a_spare_gpu_is_no_stray(machine):
    records = {
        ZERO: [initialised(0, 1, 2, 3), opened(0), opened(1), selected(0)],
        ONE: [initialised(0, 1, 2, 3), opened(2), opened(3), selected(2)],
    }
    rows = [(0, ZERO, 6000), (1, ZERO, 5000), (2, ONE, 6000), (3, ONE, 5000)]
    assert strays(sampled(machine.with_cards(4), rows, records=records)) == []


def test_one_rank_has_no_strays(machine):
    assert strays(sampled(machine.with_cards(2), [(0, ZERO, 6000), (1, ZERO, 400)], ranks=1)) == []


def test_a_workers_context_belongs_to_its_rank(machine):
    machine.with_cards(2)
    sampler = GpuSampler(choose_gpus(2, {}))
    rank, worker = os.getppid(), os.getpid()
    machine.hold((0, ZERO, 6000), (1, rank, 6000), (0, worker, 400))
    sampler.sample([ZERO, rank, worker])
    (stray,) = sampler.finish(identities([ZERO, rank]), {}).strays
    assert (stray.pid, stray.rank, stray.role) == (worker, 1, "worker")


def test_a_launchers_bare_context_is_a_stray(machine):
    recording = sampled(machine.with_cards(2), [(0, ZERO, 6000), (1, ONE, 6000), (0, TWO, 400)], others=[TWO])
    assert strays(recording) == [(None, 0, 400)]


def test_someone_who_arrives_later_is_not_the_job(machine):
    rows = [(0, ZERO, 6000), (1, ONE, 6000), (0, HOST_PID, 400), (1, HOST_PID, 9000)]
    recording = sampled(machine.with_cards(2), rows)
    assert strays(recording) == []
    assert f"also listed PID {HOST_PID}" in recording.notes[0]


def test_a_hosts_pids_are_matched_by_the_gpus_that_they_use(machine):
    rows = [(gpu, pid + 1000, mib) for gpu, pid, mib in FAULTY]
    recording = sampled(machine.with_cards(2), rows, records=INSIDE)
    assert [(stray.pid, stray.driver_bytes) for stray in recording.strays] == [(ONE, 799 * MIB)]
    assert "outside this container" in recording.notes[0]


def test_a_hosts_pid_that_equals_one_of_ours_is_a_coincidence(machine):
    rows = [(0, ONE, 6000), (0, THREE, 799), (1, THREE, 6000)]
    assert strays(sampled(machine.with_cards(2), rows, records=INSIDE)) == [(1, 0, 799)]


def test_host_pids_that_cannot_be_told_apart_are_not_guessed(machine):
    records = dict.fromkeys((ZERO, ONE), INSIDE[ZERO])
    recording = sampled(machine.with_cards(2), [(0, TWO, 6000), (0, THREE, 5000)], records=records)
    assert strays(recording) == [(1, 0, None)]
    assert all(rank.unwatched for rank in recording.placements)


def test_a_threads_id_with_no_size_stands_for_its_process(machine):
    machine.with_cards(2)
    sampler = GpuSampler(choose_gpus(2, {}))
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    machine.hold((0, ZERO, 0), (0, thread.native_id, 0), (1, thread.native_id, 0))
    sampler.sample([ZERO, os.getpid()])
    done.set()
    assert strays(sampler.finish(identities([ZERO, os.getpid()]), {})) == [(1, 0, None)]


def test_on_wsl2_the_probe_alone_finds_the_stray(machine, monkeypatch):
    monkeypatch.setattr("platform.release", lambda: "5.15.153.1-microsoft-standard-WSL2")
    recording = sampled(machine.with_cards(2), [], records=INSIDE)
    assert strays(recording) == [(1, 0, None)]
    assert "WSL2" in recording.notes[0]


def test_a_driver_that_fails_during_the_run_leaves_the_ranks_unwatched(machine):
    machine.with_cards(2)
    sampler = GpuSampler(choose_gpus(2, {}))
    machine.hold((0, ZERO, 6000), (1, ONE, 6000))
    sampler.sample([ZERO, ONE])
    machine.fail("Count", "GPU_IS_LOST")
    sampler.sample([ZERO, ONE])
    assert all("fallen off" in rank.unwatched for rank in sampler.finish(identities([ZERO, ONE]), {}).placements)


def test_a_gpu_in_exclusive_mode_is_noted(machine):
    machine.with_cards(2).cards[0].mode = 3
    machine.save()
    recording = sampled(machine, [(0, ZERO, 6000), (1, ONE, 6000)])
    assert recording.exclusive == [0]
    assert "busy or unavailable" in recording.notes[0]


def test_of_two_threads_that_saw_a_context_appear_the_one_on_that_gpu_opened_it(machine):
    claims = [
        opened(0, frame("loader.py", 3), thread="loader"),
        record("cuda-context", frame("train.py", 9), device=0, seen=True, current=1),
        record("cuda-context", device=0, seen=False),
    ]
    records = {**INSIDE, ONE: [initialised(0, 1), opened(1), *claims, selected(1)]}
    assert sampled(machine.with_cards(2), FAULTY, records=records).strays[0].opening.thread == "loader"
