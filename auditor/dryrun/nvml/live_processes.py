"""What this machine can tell about the processes that the driver lists."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil
from msgspec import structs

from auditor.dryrun.nvml.pid_matching import process_of
from auditor.dryrun.nvml.visibility import visible_gpus
from auditor.model.gpu_recording import GpuState, Holder


@dataclass(frozen=True)
class DeclaredRank:
    """A rank, by the variables that its launcher gave it."""

    # The address at which the job's ranks meet.
    job: tuple[str, str]
    rank: int
    # The GPU that its local rank stands for.
    device: int | None


def name_holders(gpus: Sequence[GpuState]) -> None:
    for gpu in gpus:
        gpu.holders = [_named(holder) for holder in gpu.holders]


def _named(holder: Holder) -> Holder:
    with suppress(psutil.Error):
        return structs.replace(holder, name=psutil.Process(process_of(holder.pid)).name())
    return holder


def declared_ranks(gpus: Sequence[GpuState]) -> dict[int, DeclaredRank]:
    """By listed PID. Another user's processes, and those outside this container, declare nothing."""
    listed = {holder.pid for gpu in gpus for holder in gpu.holders if holder.computes}
    declared: dict[int, DeclaredRank] = {}
    parents: dict[int, int] = {}
    for pid in listed:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(process_of(pid))
            parents[pid] = process.ppid()
            if rank := _declared(process.environ(), gpus):
                declared[pid] = rank
    # A rank's workers inherit its variables.
    declared = {pid: rank for pid, rank in declared.items() if declared.get(parents[pid]) != rank}
    # Under Lightning's launcher rank 0 starts the others, and was itself started without the variables.
    for pid, rank in list(declared.items()):
        leaderless = not any(other.job == rank.job and other.rank == 0 for other in declared.values())
        if rank.rank == 1 and leaderless and parents[pid] in listed - declared.keys():
            declared[parents[pid]] = DeclaredRank(rank.job, 0, None)
    return declared


def _declared(environ: Mapping[str, str], gpus: Sequence[GpuState]) -> DeclaredRank | None:
    try:
        local_rank = int(environ["LOCAL_RANK"])
        # Lightning sets no RANK.
        rank = int(environ.get("RANK", local_rank))
        job = environ["MASTER_ADDR"], environ["MASTER_PORT"]
    except (KeyError, ValueError):
        return None
    visible = visible_gpus(gpus, environ)
    return DeclaredRank(job, rank, visible[local_rank % len(visible)].index if visible else None)
