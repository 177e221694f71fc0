"""The driver's lists, through the real binding."""

import ctypes.util
from importlib.metadata import requires

import pynvml
import pytest
from packaging.requirements import Requirement

from auditor.dryrun.nvml.gateway import Nvml, NvmlUnavailable
from tests.nvml.machine import MIB, Card, run_audit, uuid_of


def read():
    with Nvml() as nvml:
        return nvml.read()


def rows(gpu):
    return [(holder.pid, holder.bytes and holder.bytes // MIB) for holder in gpu.holders]


def test_the_binding_is_nvidia_ml_py_in_a_range_that_nvitop_accepts():
    needs = {need.name: need for need in map(Requirement, requires("training-auditor"))}
    assert "pynvml" not in needs
    assert "13.580.65" in needs["nvidia-ml-py"].specifier


@pytest.mark.parametrize("driver", ["current", "early-535", "version-2", "version-1"])
def test_every_list_version_and_layout_gives_the_same_rows(machine):
    machine.with_cards(2).hold((1, 101, 6543), (1, 102, 799), (1, 103, 306))
    idle, busy = read()
    assert rows(busy) == [(101, 6543), (102, 799), (103, 306)]
    assert (busy.uuid, busy.name, busy.bus_id) == (uuid_of(1), "Tesla V100-SXM2-32GB", "00000000:02:00.0")
    assert (idle.holders, idle.used_bytes, idle.unreadable, busy.unreadable) == ([], 0, None, None)


@pytest.mark.parametrize("driver", ["early-535"])
def test_the_bindings_own_call_scrambles_the_widened_layout(machine):
    machine.with_cards(1).hold((0, 101, 6543), (0, 102, 799))
    with Nvml():
        listed = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    assert [process.pid for process in listed] != [101, 102]


@pytest.mark.parametrize("driver", ["version-2"])
def test_a_query_that_an_old_driver_lacks_is_no_error(machine):
    """The binding raises `NVMLLibraryMismatchError`, which is not an `NVMLError`."""
    machine.with_cards(1).hold((0, 101, 500))
    with Nvml() as nvml:
        handle = pynvml.nvmlDeviceGetHandleByIndex(0)
        with pytest.raises(pynvml.NVMLLibraryMismatchError):
            pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        assert nvml.read()[0].used_bytes == 500 * MIB


def test_a_long_list_is_read_whole(machine):
    machine.with_cards(1).hold(*((0, pid, 300) for pid in range(100, 200)))
    assert [pid for pid, _ in rows(read()[0])] == list(range(100, 200))


def test_a_list_that_grows_is_read_again(machine):
    machine.with_cards(1).hold((0, 101, 500))
    machine.keep_growing(3)
    (gpu,) = read()
    assert (rows(gpu), gpu.unreadable) == ([(101, 500)], None)


def test_a_list_that_never_stops_growing_is_unreadable(machine):
    machine.with_cards(1).keep_growing(1000)
    assert "kept growing" in read()[0].unreadable


def test_a_size_that_is_withheld_is_unknown(machine):
    machine.with_cards(1).hold((0, 101, None), (0, 102, 0))
    assert rows(read()[0]) == [(101, None), (102, None)]


def test_an_empty_row_beside_a_real_one_is_no_context(machine):
    machine.with_cards(2).hold((0, 101, 0), (1, 101, 6000))
    assert [rows(gpu) for gpu in read()] == [[], [(101, 6000)]]


def test_graphics_and_mps_clients_have_lists_of_their_own(machine):
    machine.with_cards(1).hold((0, 1, 30), (0, 2, 900))
    machine.hold((0, 2, 900), (0, 3, 700), kind="MPSCompute")
    machine.hold((0, 2, 900), (0, 4, 4), kind="Graphics")
    assert [(holder.pid, holder.computes) for holder in read()[0].holders] == [
        (1, True),
        (2, True),
        (3, True),
        (4, False),
    ]


def test_a_card_without_mps_or_mig_is_readable(machine):
    machine.with_cards(1).fail("MPSCompute", "NOT_SUPPORTED", gpu=0)
    machine.fail("MigMode", "NOT_SUPPORTED", gpu=0)
    assert read()[0].unreadable is None


def test_a_card_in_mig_mode_is_read_through_its_slices(machine):
    machine.with_cards(1).cards[0].mig = True
    machine.cards += [Card(f"MIG-{letter * 8}", bus=1, parent=0) for letter in "ab"]
    machine.hold((2, 101, 900))
    machine.fail("Compute", "NO_PERMISSION", gpu=0)
    assert [(gpu.index, gpu.uuid, gpu.mig_slice, rows(gpu), gpu.unreadable) for gpu in read()] == [
        (0, "MIG-aaaaaaaa", True, [], None),
        (0, "MIG-bbbbbbbb", True, [(101, 900)], None),
    ]


def test_mig_slices_that_are_denied_leave_the_card_unreadable(machine):
    machine.with_cards(1).cards[0].mig = True
    machine.fail("Slice", "NO_PERMISSION", gpu=0)
    assert "MIG" in read()[0].unreadable


def test_an_empty_list_on_wsl2_tells_nothing(machine, monkeypatch):
    machine.with_cards(1)
    monkeypatch.setattr("platform.release", lambda: "5.15.153.1-microsoft-standard-WSL2")
    assert "WSL2" in read()[0].unreadable


@pytest.mark.parametrize(("mode", "name"), [(0, "default"), (1, "exclusive"), (2, "prohibited"), (3, "exclusive")])
def test_compute_modes(machine, mode, name):
    machine.with_cards(1).cards[0].mode = mode
    machine.save()
    assert read()[0].compute_mode == name


@pytest.mark.parametrize(
    ("query", "error", "reason"),
    [
        ("Compute", "NOT_SUPPORTED", "does not support"),
        ("Compute", "NO_PERMISSION", "denied permission"),
        ("MPSCompute", "NO_PERMISSION", "denied permission"),
        ("Compute", "FUNCTION_NOT_FOUND", "too old"),
        ("Compute", "UNKNOWN", "unknown error"),
        ("Compute", "RESET_REQUIRED", "error 16"),
        ("Handle", "GPU_IS_LOST", "fallen off the bus"),
    ],
)
def test_one_failing_card_leaves_the_others_readable(machine, query, error, reason):
    machine.with_cards(2).hold((1, 101, 500))
    machine.fail(query, error, gpu=0)
    broken, healthy = read()
    assert reason in broken.unreadable
    assert (rows(healthy), healthy.unreadable) == ([(101, 500)], None)


@pytest.mark.parametrize("query", ["Name", "UUID", "Pci", "Memory", "Mode", "Graphics"])
def test_a_failing_query_costs_only_its_own_figure(machine, query):
    machine.with_cards(1).hold((0, 101, 500))
    machine.fail(query, "NOT_SUPPORTED", gpu=0)
    (gpu,) = read()
    assert (rows(gpu), gpu.unreadable) == ([(101, 500)], None)


@pytest.mark.parametrize(
    ("query", "error", "reason"),
    [
        ("Init", "DRIVER_NOT_LOADED", "not loaded"),
        ("Init", "LIB_RM_VERSION_MISMATCH", "differ in version"),
        ("Init", "NO_PERMISSION", "denied permission"),
        ("Count", "UNKNOWN", "unknown error"),
    ],
)
def test_a_driver_that_does_not_answer(machine, query, error, reason):
    machine.with_cards(1).fail(query, error)
    with pytest.raises(NvmlUnavailable, match=reason):
        read()
    assert pynvml.nvmlLib.stand_in_users() == 0


def test_nvml_is_started_again_after_someone_else_shut_it_down(machine):
    machine.with_cards(1)
    with Nvml() as nvml:
        pynvml.nvmlShutdown()
        assert len(nvml.read()) == 1
    assert pynvml.nvmlLib.stand_in_users() == 0


@pytest.mark.skipif(ctypes.util.find_library("nvidia-ml") is not None, reason="this machine has a driver")
def test_a_machine_without_the_library():
    done = run_audit("gpus")
    assert (done.returncode, done.stdout) == (2, "")
    assert "no NVIDIA driver is installed" in done.stderr
    assert "--from" in done.stderr
