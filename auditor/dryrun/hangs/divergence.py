"""The four proofs that ranks will never meet. The length of a wait is none of them."""

from collections.abc import Iterator, Set
from typing import Literal, NamedTuple

from auditor.dryrun.hangs.trails import Place, Trail, Trails, blames_a_peer
from auditor.model.collectives import Collective, Stalled


class Divergence(NamedTuple):
    cause: Literal["mismatch", "left", "passed", "deadlock"]
    place: Place


class Wait(NamedTuple):
    """A rank is blocked, and these ranks have yet to make its call."""

    place: Place
    call: Collective
    absent: frozenset[int]


def find_divergence(trails: Trails, waits: dict[int, Wait], finished: Set[int]) -> Divergence | None:
    crashes = [trail.failure.time for trail in trails if trail.failure and not blames_a_peer(trail.failure.message)]
    if place := trails.first_mismatch():
        # A mismatch can garble data and so raise anything. Only an earlier error is its cause.
        calls = sorted(trails.calls_at(place).values(), key=lambda event: event.time)
        shown_at = next(event.time for event in calls if event.call.terms != calls[0].call.terms)
        return None if crashes and min(crashes) < shown_at else Divergence("mismatch", place)
    if crashes:
        return None
    if place := min(_abandoned(trails), default=None):
        return Divergence("left", place)
    for rank, wait in waits.items():
        if any(_went_past(trails.by_rank[other], wait.call) for other in wait.absent & finished):
            return Divergence("passed", wait.place)
        if rank in awaited_by(rank, waits) and not any(trail.has_background_calls for trail in trails):
            return Divergence("deadlock", wait.place)
    return None


def find_waits(trails: Trails, working: Set[int]) -> dict[int, Wait]:
    waits = {}
    for trail in trails:
        channel = trail.latest
        if trail.rank not in working or not trail.stall or not channel or not trails.is_reliable(channel):
            continue
        call = trail.calls[channel][-1].call
        # NCCL returns at once, and the rank blocks at whatever reads the result. It buffers small messages.
        blocked = trail.is_waiting or (call.awaited and not call.in_backward and not call.point_to_point)
        counts = {rank: trails.count(rank, channel) for rank in channel.ranks}
        absent = frozenset(rank for rank, count in counts.items() if count < trail.count(channel))
        if blocked and absent and not call.background:
            position = min(counts.values())
            waits[trail.rank] = Wait(Place(channel, position), trail.calls[channel][position].call, absent)
    return waits


def awaited_by(rank: int, waits: dict[int, Wait]) -> set[int]:
    """The ranks that it waits for, directly or through others."""
    found: set[int] = set()
    queue = [rank]
    while queue:
        if wait := waits.get(queue.pop()):
            queue += wait.absent - found
            found |= wait.absent
    return found


def _abandoned(trails: Trails) -> Iterator[Place]:
    for trail in trails:
        lost_peer = trail.failure is not None and blames_a_peer(trail.failure.message)
        waiting = lost_peer or trail.is_waiting
        for channel, calls in trail.calls.items():
            for other in trails:
                position = other.count(channel)
                if other.rank not in channel.ranks or position >= len(calls) or not has_left(other, channel.world):
                    continue
                needed = calls[position].call.awaited or (waiting and channel == trail.latest)
                if needed and not calls[position].call.background and trails.is_reliable(channel):
                    yield Place(channel, position)


def has_left(trail: Trail, world: int) -> bool:
    """Of its own accord: a rank that failed or was killed is a crash."""
    departures = [*trail.destroyed[world : world + 1], *filter(None, [trail.exit])]
    cleanliness = {departure.clean for departure in departures}
    return True in cleanliness and False not in cleanliness and trail.failure is None


def _went_past(finished: Trail, call: Collective) -> bool:
    """Whether a rank that the dry run stopped had already passed the call's line. If not, it might still have come."""
    stop: Stalled | None = finished.stall
    if not stop or not stop.site or not stop.blocks or call.point_to_point:
        return False
    # The outermost frame in which the two ranks are at different lines.
    pairs = enumerate(zip(call.site.stack, stop.site.stack, strict=False))
    depth, (waiting, stopped) = next(((index, pair) for index, pair in pairs if pair[0] != pair[1]), (0, (None, None)))
    if not waiting or not stopped or (waiting.path, waiting.function) != (stopped.path, stopped.function):
        return False
    blocks = stop.blocks[depth]
    in_step_loop = blocks.loop is not None and not any(inner.loop for inner in stop.blocks[depth + 1 :])
    if in_step_loop and _holds(blocks.loop, waiting.line):
        # Only two steps' lead proves a whole turn of the loop.
        return finished.journal.steps >= call.step + 2
    # Scripts let rank 0 go first while the others wait, and what it does first may be to train.
    came_first = call.step == 0 and waiting.line < stopped.line and finished.rank != 0
    return came_first and (blocks.branch is None or _holds(blocks.branch, waiting.line))


def _holds(lines: tuple[int, int] | None, line: int) -> bool:
    return lines is not None and lines[0] <= line <= lines[1]
