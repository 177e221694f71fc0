"""Plays a trace of allocations through the model of the allocator."""

import math
from dataclasses import dataclass, field

from auditor.frameworks.caching_allocator import AllocatorSettings, Block, OutOfMemory, allocator_for
from auditor.model.estimate import Answer
from auditor.model.gpu_recording import CONTEXT_BYTES
from auditor.model.probe_events import EMPTY_CACHE, MemoryTraced

# To fit, a job must leave this share of the card for what an estimate cannot see: NCCL, cuDNN, a longer batch.
MARGIN = 0.1


@dataclass
class Replay:
    """The lists have an entry for each of the trace's changes."""

    trace: MemoryTraced
    gpu: int
    # What the change adds to the bytes of its block, and the totals after it.
    added: list[int] = field(default_factory=list)
    allocated: list[int] = field(default_factory=list)
    reserved: list[int] = field(default_factory=list)


def replay_fullest_gpu(trace: MemoryTraced, *, rounds: bool) -> Replay:
    """With `rounds`, a block counts at the size that the allocator gives it, as in `max_memory_allocated`."""
    replays = (_replay(trace, gpu, math.inf, rounds=rounds) for gpu in sorted({gpu for gpu, *_ in trace.blocks}))
    return max(replays, key=lambda replay: max(replay.allocated))


def answer_for(replay: Replay, capacity: int) -> tuple[Answer, list[int]]:
    """Also what is reserved on that card, where the allocator gives up its cache before it fails."""
    least, most = CONTEXT_BYTES
    reserved = _reserved_within(replay, capacity - least)
    if reserved is None:
        return "does-not-fit", _reserved_at_least(replay, max(capacity, *replay.allocated))
    return ("fits" if _reserved_within(replay, capacity * (1 - MARGIN) - most) else "tight"), reserved


def _reserved_at_least(replay: Replay, limit: float) -> list[int]:
    """On about the smallest card that would do. With no limit, the cache can grow to many times the need."""
    return _reserved_within(replay, limit) or _reserved_at_least(replay, limit * (1 + MARGIN))


def _reserved_within(replay: Replay, limit: float) -> list[int] | None:
    if max(replay.reserved) <= limit:
        return replay.reserved
    try:
        return _replay(replay.trace, replay.gpu, limit, rounds=True).reserved
    except OutOfMemory:
        return None


def _replay(trace: MemoryTraced, gpu: int, limit: float, *, rounds: bool) -> Replay:
    allocator = allocator_for(AllocatorSettings.parse(trace.allocator_settings), limit)
    replay, allocated = Replay(trace, gpu), 0
    live: dict[int, tuple[Block, int]] = {}
    for number, size in trace.changes:
        added = 0
        if number == EMPTY_CACHE:
            allocator.empty_cache()
        elif trace.blocks[number][0] == gpu:
            if number in live:
                block, counted = live.pop(number)
                allocator.free(block)
                added -= counted
            if size:
                block = allocator.allocate(size, stream=trace.blocks[number][1])
                live[number] = block, block.size if rounds else size
                added += live[number][1]
        allocated += added
        replay.added.append(added)
        replay.allocated.append(allocated)
        replay.reserved.append(allocator.reserved)
    return replay
