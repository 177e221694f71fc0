"""The model of torch's caching allocator."""

import itertools
import random

import pytest

from auditor.frameworks.caching_allocator import AllocatorSettings, CachingAllocator, OutOfMemory, allocator_for
from auditor.model.units import MIB


@pytest.mark.parametrize(("size", "segment"), [(512, 2), (MIB, 2), (MIB + 512, 20), (10 * MIB, 10), (11 * MIB, 12)])
def test_the_segment_that_a_first_request_takes(size, segment):
    allocator = CachingAllocator()
    allocator.allocate(size, stream=0)
    assert allocator.reserved == segment * MIB


def test_freed_neighbours_merge_and_serve_only_their_own_stream():
    allocator = CachingAllocator()
    for block in [allocator.allocate(6 * MIB, stream=0) for _ in range(3)]:
        allocator.free(block)
    allocator.allocate(20 * MIB, stream=1)
    assert allocator.reserved == 40 * MIB
    allocator.allocate(20 * MIB, stream=0)
    assert allocator.reserved == 40 * MIB


def test_a_full_card_gives_up_its_cache_but_not_a_segment_in_use():
    allocator = CachingAllocator(limit=100 * MIB)
    allocator.free(allocator.allocate(60 * MIB, stream=0))
    allocator.free(allocator.allocate(80 * MIB, stream=0))
    assert allocator.reserved == 80 * MIB
    allocator.allocate(12 * MIB, stream=0)
    with pytest.raises(OutOfMemory):
        allocator.allocate(70 * MIB, stream=0)


@pytest.mark.parametrize(
    ("settings", "reserved"), [("", 140), ("expandable_segments:True", 100), ("max_split_size_mb:40", 152)]
)
def test_the_settings_change_what_is_reserved(settings, reserved):
    allocator = allocator_for(AllocatorSettings.parse(settings))
    allocator.free(allocator.allocate(60 * MIB, stream=0))
    for size in (12, 80):
        allocator.allocate(size * MIB, stream=0)
    assert allocator.reserved == reserved * MIB


@pytest.mark.parametrize("seed", range(5))
def test_live_blocks_never_overlap_and_all_memory_comes_back(seed):
    choices, allocator, live = random.Random(seed), CachingAllocator(), []
    for _ in range(300):
        if live and choices.random() < 0.45:
            allocator.free(live.pop(choices.randrange(len(live))))
        else:
            size = 512 * int(2 ** choices.uniform(0, 17))
            live.append(allocator.allocate(size, stream=choices.randrange(2)))
            assert live[-1].size >= size
        ordered = sorted(live, key=lambda block: block.address)
        assert all(one.address + one.size <= next.address for one, next in itertools.pairwise(ordered))
        assert sum(block.size for block in live) <= allocator.reserved
    for block in live:
        allocator.free(block)
    allocator.empty_cache()
    assert allocator.reserved == 0
