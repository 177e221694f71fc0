"""`audit gpus` on a machine: which contexts count as strays when no probe is inside the job."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from auditor.model.errors import UsageError
from auditor.pipeline.gpu_listing import gpus
from tests.nvml.machine import HOST_PID, INCIDENT_ROWS, run_audit, strays_in

A, B, C, D = range(HOST_PID, HOST_PID + 4)


def test_incident_5_through_the_library(machine):
    machine.with_cards(10).hold(*((gpu, HOST_PID + pid, mib) for gpu, pid, mib in INCIDENT_ROWS))
    done = run_audit("gpus", environment=machine.environment)
    assert done.returncode == 1
    assert "3 stray contexts on GPU 5: 2,397 MiB lost" in done.stdout


@pytest.mark.parametrize(
    ("rows", "strays"),
    [
        pytest.param([(0, A, 29000), (0, B, 306), (1, B, 29000)], [(0, B)], id="two ranks"),
        pytest.param([(0, A, 1100), (0, B, 799), (1, B, 1100)], [(0, B)], id="a small model"),
        pytest.param([(0, A, 9000), (1, A, 990), (0, B, 990), (1, B, 9000)], [(0, B), (1, A)], id="probing"),
        pytest.param([(0, A, 500), (0, B, 500), (2, A, 9000), (3, B, 9000)], [(0, A), (0, B)], id="on an unused GPU"),
        pytest.param(
            [(0, A, 20000), (0, B, 5000), (0, C, 5000), (1, B, 20000), (2, C, 20000)],
            [(0, B), (0, C)],
            id="copies of a checkpoint",
        ),
        pytest.param([(0, A, 9000), (1, B, 9000)], [], id="a correct job"),
        pytest.param([(0, A, 9000), (1, A, 700), (2, A, 700)], [], id="one process"),
        pytest.param([(0, A, 9000), (1, A, 4000), (2, B, 9000), (3, B, 4000)], [], id="two-GPU replicas"),
        pytest.param([(0, A, 9000), (1, A, 4000), (1, B, 9000)], [], id="half a model beside a stranger"),
        pytest.param([(0, A, 20000), (1, A, 900), (1, B, 2000)], [], id="an unlike stranger"),
        pytest.param([(0, A, 900), (1, A, 500), (0, B, 900), (1, B, 500)], [], id="two DataParallel jobs"),
        pytest.param([(0, A, 9000), (0, B, 0), (1, A, 0), (1, B, 9000)], [], id="empty rows"),
        pytest.param([(0, A, 30), (1, A, 30), (0, B, 9000), (1, C, 9000)], [], id="an MPS server"),
    ],
)
def test_strays_by_pattern(machine, rows, strays):
    machine.with_cards(4).hold(*rows)
    audit = gpus()
    assert [(gpu, pid) for gpu, pid, _ in strays_in(audit.run)] == strays
    assert [finding.confidence for finding in audit.findings] == (["medium"] if strays else [])
    assert audit.exit_status() == (1 if strays else 0)


def test_two_jobs_give_two_findings(machine):
    machine.with_cards(4).hold((0, A, 9000), (0, B, 500), (1, B, 9000), (2, C, 5000), (2, D, 400), (3, D, 5000))
    findings = gpus().findings
    assert [(finding.subject, finding.cost.split(" lost")[0]) for finding in findings] == [
        ("GPU 0", "500 MiB"),
        ("GPU 2", "400 MiB"),
    ]
    assert findings[0].fingerprint != findings[1].fingerprint


def test_the_shape_chooses_the_advice(machine):
    machine.with_cards(2).hold((0, A, 9000), (0, B, 990), (1, B, 9000))
    assert "before the rank's device is selected" in gpus().findings[0].fix
    machine.hold((1, A, 990))
    assert "auto_select_gpus" in gpus().findings[0].fix


def test_an_unreadable_gpu_is_not_clean(machine):
    machine.with_cards(2).fail("Compute", "NO_PERMISSION", gpu=1)
    audit = gpus()
    assert (audit.exit_status(), audit.run.reason) == (3, "GPU 1: the driver denied permission.")


def test_a_driver_with_no_gpu(machine):
    with pytest.raises(UsageError, match="lists no GPU"):
        gpus()


def test_listing_gpus_loads_neither_torch_nor_cuda(machine):
    machine.with_cards(1).hold((0, A, 500))
    script = (
        "import sys; from auditor.pipeline.gpu_listing import gpus; gpus(); maps = open('/proc/self/maps').read();"
        "print('libnvidia-ml' in maps, 'libcuda' in maps, 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], env={**os.environ, **machine.environment})
    assert output.split() == [b"True", b"False", b"False"]


@pytest.fixture
def start_rank():
    """Starts a process with a launcher's variables. It ends with the test."""
    with ExitStack() as stack:

        def start(rank, port=29500, **more):
            variables = {"RANK": rank, "LOCAL_RANK": rank, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, **more}
            process = subprocess.Popen(
                [sys.executable, "-c", "print(flush=True); open(0).read()"],
                env={**os.environ, **{name: str(value) for name, value in variables.items()}},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            stack.enter_context(process).stdout.readline()
            return process.pid

        yield start


def test_a_launchers_variables_name_the_ranks(machine, start_rank):
    zero, one = (start_rank(rank, CUDA_VISIBLE_DEVICES="2,3") for rank in (0, 1))
    # By its sizes alone, rank 1 would belong on GPU 2.
    machine.with_cards(4).hold((2, zero, 3000), (2, one, 9000), (3, one, 3000))
    audit = gpus()
    (finding,) = audit.findings
    assert (strays_in(audit.run), finding.confidence) == ([(2, one, 9000)], "high")
    assert finding.evidence[0].text == f"Rank 1 (PID {one}) holds 9,000 MiB on GPU 2, though its own is GPU 3."
    assert all(process.command.startswith("python") for process in audit.run.processes)


def test_under_lightning_rank_0_is_the_parent(machine, start_rank):
    one = start_rank(1)
    machine.with_cards(2).hold((0, os.getpid(), 20000), (0, one, 500), (1, one, 3000))
    run = gpus().run
    assert strays_in(run) == [(0, one, 500)]
    assert {process.pid: process.rank for process in run.processes} == {os.getpid(): 0, one: 1}


def test_ranks_of_different_jobs_are_not_joined(machine, start_rank):
    ours, theirs = start_rank(0), start_rank(0, port=29501)
    machine.with_cards(2).hold((0, ours, 9000), (0, theirs, 900), (1, theirs, 9000))
    assert gpus().findings == []


def test_ranks_that_share_a_gpu_get_a_note(machine, start_rank):
    machine.with_cards(2).hold((0, start_rank(0), 9000), (0, start_rank(1), 9000))
    audit = gpus()
    assert audit.findings == []
    assert "Ranks 0, 1 share GPU 0" in audit.run.notes[-1]
