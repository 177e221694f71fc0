"""Finds the jobs and their strays in one reading of the driver's lists, with no probe inside any process."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import PurePosixPath

from auditor.dryrun.nvml.live_processes import DeclaredRank
from auditor.dryrun.nvml.ownership import LARGEST_BARE_CONTEXT, Footprint, heaviest, is_stray
from auditor.model.gpu_recording import IDLE_BYTES, Context, GpuRecording, GpuState, RankPlacement
from auditor.model.units import MIB

# Memory that no listed process accounts for. Older drivers count their own reserve as used.
HIDDEN_BYTES = 1024 * MIB
HIDDEN_BYTES_WITH_NO_PROCESS = 256 * MIB


def diagnose(gpus: Sequence[GpuState], declared: Mapping[int, DeclaredRank]) -> GpuRecording:
    """`declared` has the processes whose launcher says what they are. The rest are judged by what they hold."""
    held = _footprints(gpus)
    names = {holder.pid: PurePosixPath(holder.name).name for gpu in gpus for holder in gpu.holders}
    placements: dict[int, RankPlacement] = {}
    strays: set[tuple[int, int]] = set()
    for job, pids in enumerate(_jobs(held, names, declared)):
        owned = _own_devices(pids, held, declared)
        for pid, own in zip(pids, owned, strict=True):
            placements[pid] = RankPlacement(
                pid=pid,
                rank=declared[pid].rank if pid in declared else None,
                own_device=own,
                default_device=None,
                inferred=pid not in declared,
                job=job,
            )
            strays |= {(pid, device) for device in held[pid] if is_stray(device, held[pid], own, owned)}
    contexts = []
    for gpu in gpus:
        for holder in gpu.holders:
            placement = placements.get(holder.pid)
            context = Context(
                pid=holder.pid,
                device=gpu.index,
                own=(holder.pid, gpu.index) not in strays,
                driver_bytes=holder.bytes,
                rank=placement.rank if placement else None,
                role="rank" if placement else "other",
                job=placement.job if placement else 0,
            )
            contexts.append(context)
    return GpuRecording(
        gpus=list({gpu.index: gpu.gpu for gpu in gpus}.values()),
        placements=list(placements.values()),
        contexts=contexts,
        exclusive=[gpu.index for gpu in gpus if gpu.compute_mode == "exclusive"],
        notes=[*_programs(names), *_notes(held, list(placements.values()))],
    )


def blind_spots(gpus: Sequence[GpuState]) -> list[str]:
    """Where a stray could have gone unseen, a sentence each."""
    if not gpus:
        return ["Neither a process nor a GPU is listed: the GPUs are idle, or a container hides their processes."]
    unread: defaultdict[str, list[int]] = defaultdict(list)
    for gpu in gpus:
        if reason := gpu.unreadable or _hidden(gpu):
            unread[reason].append(gpu.index)
    spots = [f"{_listed('GPU', indices)}: {reason}." for reason, indices in unread.items()]
    if unsized := [pid for pid, held in _footprints(gpus).items() if len(held) > 1 and None in held.values()]:
        spots.append(f"{_listed('PID', unsized)}: on several GPUs, with no sizes to tell which one is a stray.")
    return spots


def _hidden(gpu: GpuState) -> str | None:
    sizes = [holder.bytes for holder in gpu.holders if holder.bytes is not None]
    if gpu.used_bytes is None or len(sizes) < len(gpu.holders):
        return None
    if gpu.used_bytes - sum(sizes) <= (HIDDEN_BYTES if sizes else HIDDEN_BYTES_WITH_NO_PROCESS):
        return None
    return "memory is in use by processes that are not listed, as happens inside a container or WSL2"


def _footprints(gpus: Sequence[GpuState]) -> dict[int, dict[int, int | None]]:
    held: defaultdict[int, dict[int, int | None]] = defaultdict(dict)
    for gpu in gpus:
        for holder in gpu.holders:
            # The MPS server keeps a few MiB on every GPU.
            if holder.computes and (holder.bytes is None or holder.bytes > IDLE_BYTES):
                held[holder.pid][gpu.index] = holder.bytes
    return dict(held)


def _jobs(
    held: Mapping[int, Footprint], names: Mapping[int, str], declared: Mapping[int, DeclaredRank]
) -> list[list[int]]:
    """The groups of two or more processes that are ranks of one job."""
    group_of = {pid: {pid} for pid in held}
    for a, b in combinations(held, 2):
        if a in declared and b in declared:
            together = declared[a].job == declared[b].job
        else:
            together = names[a] == names[b] and (_peers(held[a], held[b], held) or _peers(held[b], held[a], held))
        if together and group_of[a] is not group_of[b]:
            merged = group_of[a] | group_of[b]
            group_of.update(dict.fromkeys(merged, merged))
    return [sorted(group) for pid, group in sorted(group_of.items()) if len(group) > 1 and pid == min(group)]


def _peers(one: Footprint, other: Footprint, everyone: Mapping[int, Footprint]) -> bool:
    """Whether two processes hold like amounts on different GPUs, and `one` has a leftover on a GPU of `other`."""
    mine, theirs = _main_device(one), _main_device(other)
    if mine is None or theirs is None or mine == theirs or not _alike(one[mine], other[theirs], within=2):
        return False
    for device in (one.keys() & other.keys()) - {mine}:
        size = one[device] or 0
        if device != theirs and not _alike(size, other[device], within=1.1):
            continue
        if size <= LARGEST_BARE_CONTEXT:
            return True
        # More than a bare context may be half of a model, unless ranks on other GPUs hold the same amount there.
        copies = {_main_device(held) for held in everyone.values() if _alike(size, held.get(device), within=1.1)}
        if len(copies - {device, None}) > 1:
            return True
    return False


def _main_device(held: Footprint) -> int | None:
    """The GPU on which a process holds clearly most."""
    main = heaviest(held)
    if main is None or any(_alike(held[main], held[device], within=1.1) for device in held if device != main):
        return None
    return main


def _alike(a: int | None, b: int | None, *, within: float) -> bool:
    return a is not None and b is not None and max(a, b) <= within * min(a, b)


def _own_devices(
    pids: Sequence[int], held: Mapping[int, Footprint], declared: Mapping[int, DeclaredRank]
) -> list[int | None]:
    mains = [_main_device(held[pid]) for pid in pids]
    # A job can pick other GPUs than its launcher's numbers suggest, so those count only where the sizes do not tell.
    expected = [declared[pid].device if pid in declared and declared[pid].device in held[pid] else None for pid in pids]
    return next((devices for devices in (mains, expected) if len(set(devices) - {None}) == len(pids)), mains)


def _programs(names: Mapping[int, str]) -> Iterator[str]:
    pids_of: defaultdict[str, list[int]] = defaultdict(list)
    for pid, name in names.items():
        if name:
            pids_of[name].append(pid)
    if pids_of:
        yield "Programs: " + "; ".join(f"{name} ({_listed('PID', pids)})" for name, pids in pids_of.items()) + "."


def _notes(held: Mapping[int, Footprint], placements: Sequence[RankPlacement]) -> Iterator[str]:
    if inferred := [placement.pid for placement in placements if placement.inferred]:
        yield f"Taken for ranks, from what they hold and the program that they run: {_listed('PID', inferred)}."
    placed = {placement.pid for placement in placements if placement.own_device is not None}
    if loners := [pid for pid in held if len(held[pid]) > 1 and pid not in placed and None not in held[pid].values()]:
        yield (
            f"{_listed('PID', loners)}: on several GPUs, which may be meant. Nothing here marks one of them as a "
            "rank's own, so none counts as a stray."
        )
    sharing: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for placement in placements:
        if placement.rank is not None and placement.own_device is not None:
            sharing[placement.job, placement.own_device].append(placement.rank)
    for (_, device), ranks in sharing.items():
        if len(set(ranks)) > 1:
            yield f"{_listed('Rank', ranks)} share GPU {device}. Unless that is meant, the job never selects a device."


def _listed(noun: str, numbers: Sequence[int]) -> str:
    distinct = sorted(set(numbers))
    return f"{noun}{'s' * (len(distinct) > 1)} {', '.join(map(str, distinct))}"
