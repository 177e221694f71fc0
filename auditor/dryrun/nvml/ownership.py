"""Decides which GPU is each rank's own, and so which contexts are strays."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from auditor.model.units import MIB

# Contexts of 300 MiB to about 1 GiB have been reported. Above this a process is keeping data on the GPU.
LARGEST_BARE_CONTEXT = 1536 * MIB

# One process's bytes on each GPU, by the driver's index.
Footprint = Mapping[int, int | None]


@dataclass(frozen=True)
class RankFootprint:
    held: Footprint
    # The GPU that its local rank stands for, and the one that its main thread had selected.
    expected: int | None = None
    selected: int | None = None


def heaviest(held: Footprint) -> int | None:
    """The GPU on which a process holds most, if that can be told."""
    if len(held) > 1 and None in held.values():
        return None
    return max(held, key=lambda device: held[device] or 0, default=None)


def own_devices(ranks: Sequence[RankFootprint]) -> list[int | None]:
    """One GPU for each rank of a job, by the firmest sign that tells all the ranks apart."""
    signs = (
        [rank.selected for rank in ranks],
        [rank.expected if rank.expected in rank.held else None for rank in ranks],
        [heaviest(rank.held) for rank in ranks],
    )
    for devices in signs:
        if len(set(devices) - {None}) == len(ranks):
            return devices
    return [heaviest(rank.held) if rank.expected is None else rank.expected for rank in ranks]


def is_stray(device: int, held: Footprint, own: int | None, owned: Collection[int | None]) -> bool:
    """Whether a rank's context is a stray, given its own GPU and those of all the job's ranks."""
    if own is None or device == own or len(owned) < 2:
        return False
    if device in owned:
        return True
    # A GPU that is no rank's own may hold the second half of this rank's model.
    size, main = held[device], held.get(own)
    return size is not None and main is not None and size <= min(LARGEST_BARE_CONTEXT, main // 2)
