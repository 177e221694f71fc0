"""Ranks that meet at every batch, and do not have equally many."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import Literal

from auditor.rule import Evidence, Fault, Finding, Invariant, Recording, Rule, Tested

from .._loaders import LoaderLoop, PassSighting, training_loaders
from .._wording import counted, numbered
from ._waits import evidence_of

_EVEN_OUT_A_STREAM = (
    "Give every rank the same number of batches: deal out equal shares and drop the rest, or make the stream endless "
    "and stop after a fixed number of steps. Under DDP, the loop can also run inside `with model.join():`."
)
_EVEN_OUT_A_VALIDATION = (
    "Add up the results on each rank and reduce them once after the loop, or give every rank the same number of "
    "batches, as `DistributedSampler` does."
)


class BatchesCounted(PassSighting, frozen=True):
    """Replaces the earlier ones of its pass."""

    batches: int
    # By the loader's length, at the pass's own end, by reading on after the last step, or only so far.
    how: Literal["length", "ended", "read", "at-least"]

    @property
    def is_whole(self) -> bool:
        return self.how != "at-least"


class RanksMet(PassSighting, frozen=True):
    """Collectives were issued over a batch other than the first."""

    groups: tuple[tuple[int, ...], ...]
    # The batches since the last such one.
    every: int


@dataclass(frozen=True)
class _Pass:
    """One pass over one loader, on ranks that need each other."""

    counts: list[BatchesCounted]
    loop: LoaderLoop | None
    every: int = 1
    hung: bool = False

    @property
    def shortest(self) -> BatchesCounted | None:
        return min((each for each in self.counts if each.is_whole), key=lambda each: each.batches, default=None)

    @property
    def longest(self) -> BatchesCounted:
        return max(self.counts, key=lambda each: each.batches)

    @property
    def is_even(self) -> bool:
        return all(each.is_whole and each.batches == self.longest.batches for each in self.counts)

    @property
    def is_uneven(self) -> bool:
        """Under accumulation the ranks meet less often, whether or not the loop steps on the last few batches."""
        if self.shortest is None:
            return False
        few, many = self.shortest.batches / self.every, self.longest.batches / self.every
        return int(few) < int(many) and ceil(few) < ceil(many)


def _passes(recording: Recording) -> Iterator[_Pass]:
    by_pass: dict[tuple[str, int], dict[int | None, BatchesCounted]] = {}
    for count in recording.sightings(BatchesCounted):
        by_pass.setdefault((count.loader, count.first_step), {})[count.rank] = count
    loops, meetings = recording.sightings(LoaderLoop), recording.sightings(RanksMet)
    for (loader, first_step), by_rank in by_pass.items():
        counts = sorted(by_rank.values(), key=lambda each: each.rank or 0)
        own = [each for each in loops if (each.loader, each.first_step) == (loader, first_step)]
        met = [each for each in meetings if each.loader == loader]
        if len(counts) < 2 or any(each.joined for each in own):
            continue
        seen = _Pass(counts, own[0] if own else None, hung=True)
        if _ended_in_the_hang(recording, seen, has_met=bool(met)):
            yield seen
        elif own and all(each.to_the_end for each in own):
            for ranks in sorted({ranks for each in met for ranks in each.groups}):
                if len(together := [each for each in counts if each.rank in ranks]) > 1:
                    yield _Pass(together, own[0], every=met[-1].every)


def _ended_in_the_hang(recording: Recording, seen: _Pass, *, has_met: bool) -> bool:
    hang, short = recording.hang, seen.shortest
    if not (hang and short and seen.is_uneven):
        return False
    return short.how == "ended" and short.step == hang.call.step and (has_met or hang.call.in_backward)


def observe(recording: Recording, findings: list[Finding]) -> Iterator[Fault]:
    uneven = [each for each in _passes(recording) if each.is_uneven and not _was_waited_out(recording, each)]
    uneven.sort(key=lambda each: each.hung)
    for seen in {each.longest.stack: each for each in uneven}.values():
        yield _fault(recording, seen)


def _was_waited_out(recording: Recording, seen: _Pass) -> bool:
    """Every rank came to the end, and not because the first to do so went on to its next epoch."""
    short = seen.shortest
    if seen.hung or short is None or any(each.how != "ended" for each in seen.counts):
        return False
    starts = {(each.loader, each.rank, each.first_step) for each in recording.sightings(BatchesCounted)}
    return short.step == short.first_step or (short.loader, short.rank, short.step) not in starts


def _fault(recording: Recording, seen: _Pass) -> Fault:
    assert seen.shortest
    short, long, loop = seen.shortest, seen.longest, seen.loop.loop if seen.loop else ()
    dealt_at = seen.loop.dealt_at if seen.loop else None
    hang = recording.hang if seen.hung else None
    trains = long.loader in training_loaders(recording) or bool(hang and hang.call.in_backward)
    return Fault(
        at=recording.innermost([dealt_at] if dealt_at else long.stack),
        harm="fatal",
        message=f"Rank {long.rank} has more batches in {'an epoch' if trains else 'a validation'} than rank "
        f"{short.rank}, and waits for it in a collective that it never joins",
        cost=f"After {counted(short.batches, 'batch')} the job hangs until the process group times out, or the ranks "
        "go on out of step.",
        fix=_EVEN_OUT_A_VALIDATION if not trains else _EVEN_OUT_A_STREAM if long.how != "length" else None,
        chain=[
            *recording.link([dealt_at] if dealt_at else [], "gives each rank its share of the stream"),
            *recording.link(long.stack, "makes the batches"),
            *recording.link(loop, "takes every batch, and the ranks meet as they go"),
        ],
        witnesses=recording.places((*long.stack, *loop)),
        evidence=[*map(_evidence, seen.counts), *(evidence_of(hang) if hang else ())],
    )


def _evidence(count: BatchesCounted) -> Evidence:
    batches = counted(count.batches, "batch")
    text = {
        "length": f"has {batches}, by the loader's length",
        "ended": f"ran out after {batches}",
        "read": f"has {batches}, counted by reading the stream to its end",
        "at-least": f"has at least {batches}",
    }[count.how]
    return Evidence(f"Rank {count.rank} {text}.", rank=count.rank)


def test(recording: Recording) -> Tested:
    if len(recording.ranks) < 2:
        return Tested.not_exercised("the job has one rank")
    passes, trained = list(_passes(recording)), training_loaders(recording)
    even = {each.longest.loader: each for each in passes if each.is_even}
    if any(each.longest.loader not in even for each in passes):
        if any(not count.is_whole for each in passes if each.longest.loader not in even for count in each.counts):
            return Tested.not_exercised(
                "a stream could not be read to its end in the time allowed, or without a collective"
            )
        return Tested.not_exercised("the ranks' counts differ, but the run did not show that one would be left waiting")
    if seen := next((each for loader, each in even.items() if loader in trained), None):
        ranks = numbered("rank", (each.rank for each in seen.counts))
        return Tested.held(f"{ranks} each have {counted(seen.longest.batches, 'batch')}")
    return Tested.not_exercised("no training loop depends on the ranks' loaders ending together")


RULE = Rule(
    id="uneven-rank-batches",
    family="process",
    summary="Ranks have different numbers of batches, so one is left waiting at the end of an epoch",
    explanation="""
        Ranks meet at every step to average their gradients. When one runs out of batches first, the others wait for it
        in their next backward pass, or pair up with whatever collective it calls next. Shards that are dealt out
        whole, filters inside a stream, and batches of a fixed number of tokens all lead there.

        A validation that gathers or reduces each batch's result has the same need.
    """,
    silent="""
        Loops under `Join`; loops that can `break`, `continue` or `return`, as those do that count steps or agree
        on when to stop;
        endless loaders; Lightning with `max_steps` or a limit on batches; batches that rank 0 dispatches; a loop that
        is followed by steps on dummy batches; a validation with no collective for each batch. Any of these but `Join`
        is still reported if the run hangs just as one rank runs out.
    """,
    fix="""
        Give every rank the same number of batches: use `DistributedSampler`, or cut each rank's list of batches to the
        shortest. Under DDP, the loop can also run inside `with model.join():`.
    """,
    bad="""
        def __iter__(self):
            for shard in self.shards[rank::world_size]:
                yield from read(shard)
    """,
    good="""
        def __iter__(self):
            usable = len(self.shards) // world_size * world_size
            for shard in self.shards[rank:usable:world_size]:
                yield from read(shard)
    """,
    confirmation="""
        Only a run raises it. A dry run on two or more ranks compares the lengths of their loaders. It counts a stream
        by reading on after the last step, for 3 seconds at most. A longer stream is not judged, nor is one that issues
        collectives itself.
    """,
    sources=(
        "https://github.com/pytorch/pytorch/issues/141069",
        "https://github.com/Lightning-AI/pytorch-lightning/issues/20404",
    ),
    observe=observe,
    invariant=Invariant(statement="Ranks have equally many batches in an epoch", test=test),
    rests_on=("data", "tokenizer"),
)
