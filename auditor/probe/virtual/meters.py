"""Counts the bytes on each virtual GPU, as torch's allocator would report them."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from ..journal import Journal

# The caching allocator's unit.
_GRAIN = 512


class Meter:
    """One process's bytes on one GPU."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.gpu = 0
        self.allocated = 0
        # The job may reset these two.
        self.peak = 0
        self.ever_allocated = 0
        self._highest = 0

    def add(self, size: int, use: Use | None) -> None:
        self.allocated += size
        if use:
            use.allocated += size
        if size <= 0:
            return
        self.ever_allocated += size
        self.peak = max(self.peak, self.allocated)
        # Written as it happens, since a launcher or a worker has no step at whose end it could report.
        if self.allocated > self._highest:
            self._highest = self.allocated
            self._journal.write("cuda-peak", gpu=self.gpu, bytes=self.allocated)
        if use and use.number is not None and use.allocated > use.peak:
            use.peak = use.allocated
            self._journal.write("cuda-use-peak", use=use.number, bytes=use.peak)


class Use:
    """A place in the job that touches a GPU, and the bytes that it has put there."""

    def __init__(self, number: int | None, index: int, meter: Meter) -> None:
        # None for one that the journal does not list.
        self.number = number
        self.index = index
        self.meter = meter
        self.allocated = 0
        self.peak = 0


class Block:
    """Marks a storage as being on a GPU. It is an attribute of the storage, and goes when that does."""

    __slots__ = ("_use", "index", "meter", "number", "size")
    # An estimate hears of each new size before it holds, and gives the blocks their numbers.
    on_resize: ClassVar[Callable[[Block, int], None] | None] = None

    def __init__(self, beside: Use | Block, size: int) -> None:
        self.index: int = beside.index
        self.meter: Meter = beside.meter
        # What is computed from a tensor counts for the GPU, but not for the call that placed that tensor.
        self._use = beside if isinstance(beside, Use) else None
        self.number: int | None = None
        self.size = 0
        self.resize(size)

    def resize(self, size: int) -> None:
        size = -(-size // _GRAIN) * _GRAIN
        if size != self.size:
            if Block.on_resize:
                Block.on_resize(self, size)
            change, self.size = size - self.size, size
            self.meter.add(change, self._use)

    def __del__(self) -> None:
        self.resize(0)
