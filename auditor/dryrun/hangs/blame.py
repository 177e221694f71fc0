"""Describes a divergence: the call most likely at fault, and where each rank is."""

from collections.abc import Set

from auditor.dryrun.hangs.divergence import Divergence, Wait, has_left
from auditor.dryrun.hangs.trails import Place, Trail, Trails
from auditor.model.collectives import Collective, Hang, RankState
from auditor.model.gpu_recording import StackFrame

_Stack = tuple[StackFrame, ...]


def describe(divergence: Divergence, trails: Trails, waits: dict[int, Wait], finished: Set[int]) -> Hang:
    calls = {rank: event.call for rank, event in trails.calls_at(divergence.place).items()}
    if divergence.cause == "deadlock":
        calls = {rank: wait.call for rank, wait in waits.items()}
    rank, culprit = _earlier_extra_call(divergence.place, trails) or _odd_one(calls, trails)
    if culprit is calls.get(rank):
        alike = {other for other, call in calls.items() if (call.terms, call.group) == (culprit.terms, culprit.group)}
    else:
        alike = {trail.rank for trail in trails if culprit.site.stack in _stacks_of(trail)}
    needed = [culprit.peer] if culprit.point_to_point and culprit.peer is not None else culprit.members
    callers, absent = tuple(sorted(alike)), tuple(sorted(set(needed) - alike))
    where = "".join(f" at {frame.path}:{frame.line}" for frame in culprit.site.stack[-1:])
    world = divergence.place.channel.world
    return Hang(
        reason=f"The ranks diverged: rank {rank} calls `{culprit.name}`{where}, and not every rank joins it.",
        cause=divergence.cause,
        call=culprit,
        callers=callers,
        absent=absent,
        ranks=tuple(_state_of(trail, calls.get(trail.rank), waits, finished, world) for trail in trails),
    )


def _state_of(
    trail: Trail, call: Collective | None, waits: dict[int, Wait], finished: Set[int], world: int
) -> RankState:
    rank, stall = trail.rank, trail.stall
    if call and (rank in finished or (trail.exit and trail.exit.clean)):
        return RankState(rank=rank, state="finished" if rank in finished else "exited", call=call, site=call.site)
    if call or rank in waits:
        call = call or waits[rank].call
        # A rank that gloo let through has moved on, and where it stands now says nothing.
        still_there = stall and trail.latest and trail.calls[trail.latest][-1].call.step == call.step
        site = stall.site if stall and still_there and not trail.failure else None
        return RankState(rank=rank, state="waiting", call=call, site=site or call.site)
    if has_left(trail, world):
        if len(trail.destroyed) > world:
            return RankState(rank=rank, state="destroyed", site=trail.destroyed[world].site)
        return RankState(rank=rank, state="exited", site=trail.exit.site if trail.exit else None)
    if trail.exit or trail.failure:
        return RankState(rank=rank, state="exited")
    return RankState(rank=rank, state="finished" if rank in finished else "running", site=stall.site if stall else None)


def _stacks_of(trail: Trail) -> set[_Stack]:
    return {event.call.site.stack for calls in trail.calls.values() for event in calls}


def _earlier_extra_call(place: Place, trails: Trails) -> tuple[int, Collective] | None:
    """An extra call pairs up with any next one of its kind and size, and the ranks then run on, one call apart."""
    channel, end = place
    members = [trail for trail in trails if trail.rank in channel.ranks]
    if channel.point_to_point:
        return None
    stacks = [_stacks_of(trail) for trail in members]
    shared = set.intersection(*stacks)
    found = None
    for position in reversed(range(end)):
        calls = {rank: event.call for rank, event in trails.calls_at(Place(channel, position)).items()}
        extra = {rank: call for rank, call in calls.items() if call.site.stack not in shared}
        # Where every rank has a line of its own, as with paired barriers, the calls were meant for each other.
        if len(extra) == len(calls):
            break
        if extra:
            found = min(extra.items())
    return found


def _odd_one(calls: dict[int, Collective], trails: Trails) -> tuple[int, Collective]:
    stacks = {trail.rank: _stacks_of(trail) for trail in trails}

    def innocence(rank: int) -> tuple[bool, bool, int, bool, int]:
        call = calls[rank]
        return (
            # A barrier in a `finally` block, reached by one rank's error.
            call.handling is None,
            all(call.site.stack in own for own in stacks.values()),
            sum(other.terms == call.terms for other in calls.values()),
            any(_comes_before(other, call) for other in calls.values()),
            rank,
        )

    rank = min(calls, key=innocence)
    return rank, calls[rank]


def _comes_before(first: Collective, second: Collective) -> bool:
    """A rank that is further on has skipped the other's call."""
    if first.step != second.step:
        return first.step < second.step
    for one, other in zip(first.site.stack, second.site.stack, strict=False):
        if one != other:
            return (one.path, one.function) == (other.path, other.function) and one.line < other.line
    # A hook of the project's, against the framework's own call.
    return len(first.site.stack) > len(second.site.stack)
