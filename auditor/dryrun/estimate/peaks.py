"""Finds the peak of a replay, what it consists of, and how memory moves through its step."""

import bisect
from collections import Counter
from collections.abc import Iterator

from auditor.dryrun.estimate.replay import Replay
from auditor.model.estimate import KINDS, Kind, Moment, Owner, Peak, Phase
from auditor.model.probe_events import MemoryTraced

MOST_OWNERS = 8
MOST_MOMENTS = 240


def peak_of(replay: Replay, reserved: list[int]) -> Peak:
    trace, most = replay.trace, max(replay.allocated)
    place = replay.allocated.index(most)
    held: Counter[tuple[int, Kind]] = Counter()
    for (number, _), added in zip(trace.changes[: place + 1], replay.added, strict=False):
        if added:
            held[trace.blocks[number][2:]] += added
    step, phase = _phase_at(trace, place)
    return Peak(
        allocated_bytes=most,
        reserved_bytes=max(reserved),
        step=step,
        phase=phase,
        by_kind={kind: sum(size for (_, its), size in held.items() if its == kind) for kind in KINDS},
        owners=[_owner(trace, site, kind, size) for (site, kind), size in held.most_common(MOST_OWNERS) if size],
        moments=list(_moments(replay, reserved, step)),
    )


def last_rise(trace: MemoryTraced) -> int:
    """By how much the last backward pass topped the one before. The first has no optimizer state, and is left out."""
    # Not the replay's totals, which move from step to step with the blocks that the allocator picks.
    sizes: dict[int, int] = {}
    totals, total = [], 0
    for number, size in trace.changes:
        total += size - sizes.get(number, 0)
        sizes[number] = size
        totals.append(total)
    peaks: dict[int, int] = {}
    ends = [*(start for start, _, _ in trace.phases[1:]), len(totals)]
    for (start, step, phase), end in zip(trace.phases, ends, strict=True):
        if phase == "backward" and step > 1:
            peaks[step] = max([peaks.get(step, 0), *totals[start:end]])
    ordered = list(peaks.values())
    return ordered[-1] - ordered[-2] if len(ordered) > 1 else 0


def _owner(trace: MemoryTraced, site: int, kind: Kind, size: int) -> Owner:
    path, line, library = trace.sites[site]
    return Owner(path=path, line=line, library=library, kind=kind, bytes=size)


def _phase_at(trace: MemoryTraced, place: int) -> tuple[int, Phase]:
    return trace.phases[bisect.bisect_right(trace.phases, place, key=lambda each: each[0]) - 1][1:]


def _moments(replay: Replay, reserved: list[int], step: int) -> Iterator[Moment]:
    """The fullest of each stretch, so that no spike is lost."""
    trace = replay.trace
    first = next(start for start, its, _ in trace.phases if its == step)
    end = next((start for start, its, _ in trace.phases if its > step), len(trace.changes))
    stride = -(-(end - first) // MOST_MOMENTS)
    stretches = (range(start, min(start + stride, end)) for start in range(first, end, stride))
    chosen = {max(stretch, key=replay.allocated.__getitem__) for stretch in stretches}
    by_kind = dict.fromkeys(KINDS, 0)
    for place, ((number, _), added) in enumerate(zip(trace.changes[:end], replay.added, strict=False)):
        if added:
            by_kind[trace.blocks[number][3]] += added
        if place in chosen:
            yield Moment(_phase_at(trace, place)[1], tuple(by_kind.values()), reserved[place])
