"""A model of torch's caching allocator for CUDA: which block serves a request, and what it must reserve for that."""

import bisect
import math
import re
from collections import defaultdict
from dataclasses import dataclass

from auditor.model.units import MIB

# A request of up to `_SMALL` is served from a pool of its own.
_SMALL = MIB
_SMALL_SEGMENT = 2 * MIB
# A request of less than `_LARGE` shares a segment with others.
_LARGE = 10 * MIB
_SHARED_SEGMENT = 20 * MIB
_SEGMENT_GRAIN = 2 * MIB
_LEAST_BLOCK = 512

# A stream, and whether the pool is its small one.
_Pool = tuple[int, bool]


class OutOfMemory(Exception):
    pass


@dataclass(frozen=True)
class AllocatorSettings:
    expandable: bool = False
    # Larger blocks are never split.
    largest_split: float = math.inf
    # The names of those that the model does not have.
    ignored: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "AllocatorSettings":
        """From `PYTORCH_CUDA_ALLOC_CONF`."""
        given = dict(re.findall(r"(\w+)\s*:\s*(\[[^]]*]|[^,\s]*)", text))
        expandable, split = given.pop("expandable_segments", "") == "True", given.pop("max_split_size_mb", "")
        ignored = (name for name, value in given.items() if value != "native" and not name.startswith("pinned"))
        return cls(expandable, int(split) * MIB if split.isdecimal() else math.inf, tuple(ignored))


@dataclass(eq=False)
class Block:
    pool: _Pool
    address: int
    size: int
    is_free: bool = False
    # Its neighbours in the same segment.
    before: "Block | None" = None
    after: "Block | None" = None


class CachingAllocator:
    """Requests come in multiples of 512 bytes. `limit` is what the driver has to give."""

    def __init__(self, limit: float = math.inf, largest_split: float = math.inf) -> None:
        self._limit = limit
        self._largest_split = largest_split
        self._free: defaultdict[_Pool, list[Block]] = defaultdict(list)
        self._next_address = 0
        self.reserved = 0

    def allocate(self, size: int, stream: int) -> Block:
        pool = (stream, size <= _SMALL)
        block = self._best_fit(pool, size) or self._new_segment(pool, size)
        spare = block.size - size
        if spare >= _LEAST_BLOCK if pool[1] else spare > _SMALL and size < self._largest_split:
            rest = Block(pool, block.address + size, spare, before=block, after=block.after)
            if block.after:
                block.after.before = rest
            block.size, block.after = size, rest
            self._cache(rest)
        return block

    def free(self, block: Block) -> None:
        if block.after and block.after.is_free:
            self._absorb(block, self._take(block.after))
        if block.before and block.before.is_free:
            block = self._absorb(self._take(block.before), block)
        self._cache(block)

    def empty_cache(self) -> None:
        """Only whole segments go back to the driver."""
        for block in [block for blocks in self._free.values() for block in blocks]:
            if not (block.before or block.after):
                self.reserved -= self._take(block).size

    def _best_fit(self, pool: _Pool, size: int) -> Block | None:
        blocks = self._free[pool]
        place = bisect.bisect_left(blocks, (size, 0), key=_order)
        too_large = self._largest_split if size < self._largest_split else size + _SHARED_SEGMENT
        return self._take(blocks[place]) if place < len(blocks) and blocks[place].size < too_large else None

    def _new_segment(self, pool: _Pool, size: int) -> Block:
        size = _SMALL_SEGMENT if pool[1] else _SHARED_SEGMENT if size < _LARGE else _rounded(size, _SEGMENT_GRAIN)
        self._reserve(size)
        self._next_address += size
        return Block(pool, self._next_address - size, size)

    def _reserve(self, size: int) -> None:
        if self.reserved + size > self._limit:
            self.empty_cache()
        if self.reserved + size > self._limit:
            raise OutOfMemory
        self.reserved += size

    def _cache(self, block: Block) -> None:
        block.is_free = True
        bisect.insort(self._free[block.pool], block, key=_order)

    def _take(self, block: Block) -> Block:
        blocks = self._free[block.pool]
        del blocks[bisect.bisect_left(blocks, _order(block), key=_order)]
        block.is_free = False
        return block

    @staticmethod
    def _absorb(first: Block, second: Block) -> Block:
        first.size, first.after = first.size + second.size, second.after
        if second.after:
            second.after.before = first
        return first


class ExpandingAllocator(CachingAllocator):
    """With `expandable_segments` each pool is one range that grows by pages. Holes in it are taken to be reused."""

    def __init__(self, limit: float = math.inf) -> None:
        super().__init__(limit)
        self._used: defaultdict[_Pool, int] = defaultdict(int)
        self._mapped: defaultdict[_Pool, int] = defaultdict(int)

    def allocate(self, size: int, stream: int) -> Block:
        pool = (stream, size <= _SMALL)
        self._used[pool] += size
        if (missing := self._needed(pool) - self._mapped[pool]) > 0:
            self._reserve(missing)
            self._mapped[pool] += missing
        return Block(pool, 0, size)

    def free(self, block: Block) -> None:
        self._used[block.pool] -= block.size

    def empty_cache(self) -> None:
        for pool, mapped in self._mapped.items():
            self._mapped[pool] = min(mapped, self._needed(pool))
        self.reserved = sum(self._mapped.values())

    def _needed(self, pool: _Pool) -> int:
        return _rounded(self._used[pool], _SMALL_SEGMENT if pool[1] else _SHARED_SEGMENT)


def allocator_for(settings: AllocatorSettings, limit: float = math.inf) -> CachingAllocator:
    return ExpandingAllocator(limit) if settings.expandable else CachingAllocator(limit, settings.largest_split)


def _order(block: Block) -> tuple[int, int]:
    return block.size, block.address


def _rounded(size: int, grain: int) -> int:
    return -(-size // grain) * grain
