"""Builds the records that the probe writes, and samples a job as the supervisor does."""

from auditor.dryrun.nvml import GpuSampler, choose_gpus
from auditor.model.gpu_recording import RankIdentity
from tests.nvml.machine import HOST_PID, uuid_of

RANK_PIDS = ZERO, ONE, TWO, THREE = range(HOST_PID + 100, HOST_PID + 104)


def frame(path, line, function="main"):
    return {"path": path, "line": line, "function": function, "user": not path.startswith("/")}


def record(kind, *stack, thread="MainThread", **fields):
    return {"kind": kind, "thread": thread, "main_thread": thread == "MainThread", "stack": list(stack), **fields}


def initialised(*cards, environment=None):
    """Torch gives UUIDs without their prefix."""
    uuids = [None if environment else uuid_of(card).removeprefix("GPU-") for card in cards]
    return record("cuda-init", uuids=uuids, environment=environment or {})


def opened(device, *stack, **fields):
    return record("cuda-context", *stack, device=device, seen=True, current=device, **fields)


def selected(device, peaks=()):
    return record("cuda-state", current=device, peak_allocated=list(peaks))


def sampled(machine, rows, *, ranks=2, records=None, others=()):
    """The recording of a job that starts on idle GPUs and then holds `rows`."""
    pids = RANK_PIDS[:ranks]
    sampler = GpuSampler(choose_gpus(ranks, {}))
    machine.hold(*rows)
    sampler.sample([*pids, *others])
    return sampler.finish(identities(pids), records or {})


def identities(pids):
    return {pid: RankIdentity(rank, rank) for rank, pid in enumerate(pids)}
