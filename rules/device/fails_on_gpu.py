"""A call that the CPU accepts and real GPUs reject."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from auditor.rule import Evidence, Fault, Finding, Location, Recording, Related, Rule, Sighting, SourceLine

from .._wording import numbered

_FIXES = {
    "devices": "Move the operands to one device first, as in `other.to(tensor.device)`.",
    "weights": (
        "Move the module to its input's device. A layer in a plain list or dict is not moved with its model: use "
        "`nn.ModuleList` or `nn.ModuleDict`."
    ),
    "host": "Call `.cpu()` on the tensor first.",
    "pinning": "Pin only tensors on the CPU. A loader whose data is on a GPU already needs `pin_memory=False`.",
    "generator": "Make the generator for the tensor's device: `torch.Generator(device=tensor.device)`.",
    "kernel": "Convert the operands with `.float()`, or run this operator on the CPU.",
    "autocast": "Drop the sigmoid and use `binary_cross_entropy_with_logits`, or compute the loss outside `autocast`.",
    "eval mode": "Call `model.train()` before the forward pass, as after each validation.",
    "nccl": 'Move the tensor to the rank\'s GPU, or make the group with `backend="cpu:gloo,cuda:nccl"`.',
}
_STOPS = "The job stops here on real GPUs, after the wait in the queue."


class RejectedCall(Sighting, frozen=True):
    """The simulation let it pass."""

    kind: str
    # A clause.
    what: str
    exception: str
    # The project's handler that would catch the error, and give up on an optimizer step in doing so.
    caught_at: SourceLine | None


class NcclCommunicator(Sighting, frozen=True):
    """A rank's first collective on a group from one GPU."""

    call: str
    group: str
    gpu: int


def observe(recording: Recording, findings: list[Finding]) -> Iterator[Fault]:
    yield from _rejected_calls(recording)
    yield from _shared_gpu(recording)


def _rejected_calls(recording: Recording) -> Iterator[Fault]:
    by_cause: defaultdict[object, list[RejectedCall]] = defaultdict(list)
    for call in recording.sightings(RejectedCall):
        # A model that was left on the CPU fails at each of its layers, for the one reason.
        by_cause[call.kind, () if call.kind == "weights" else call.stack[-1:]].append(call)
    for calls in by_cause.values():
        first = calls[0]
        by_rank = {call.rank: call for call in reversed(calls) if call.stack[-1:] == first.stack[-1:]}
        skips = f"On real GPUs the handler at {first.caught_at} catches the error, and training does not go on there."
        yield Fault(
            at=_location(first, recording),
            harm="fatal",
            message=f"This fails on real GPUs: {first.what}",
            cost=skips if first.caught_at else _STOPS,
            fix=_FIXES[first.kind],
            chain=_chain(first.stack),
            subject=first.kind,
            evidence=[_evidence(by_rank[rank]) for rank in sorted(by_rank, key=lambda rank: rank or 0)],
        )


def _evidence(call: RejectedCall) -> Evidence:
    who = "The launcher" if call.rank is None else f"Rank {call.rank}"
    return Evidence(f"{who}: {call.what}. On real GPUs torch raises `{call.exception}`.", rank=call.rank)


def _shared_gpu(recording: Recording) -> Iterator[Fault]:
    def place(seen: NcclCommunicator) -> tuple[str, int, int]:
        return seen.group, recording.node_of(seen.rank), seen.gpu

    communicators = [seen for seen in recording.sightings(NcclCommunicator) if seen.role == "rank"]
    users: defaultdict[tuple[str, int, int], dict[int, NcclCommunicator]] = defaultdict(dict)
    for seen in communicators:
        users[place(seen)].setdefault(seen.rank or 0, seen)
    own = {each.rank: each.own_device for each in recording.gpu.placements} if recording.gpu else {}
    shared = [seen for seen in communicators if len(users[place(seen)]) > 1]
    # The job ends at the first, and the later ones have the same cause.
    if intruder := min(shared, key=lambda seen: own.get(seen.rank) == seen.gpu, default=None):
        ranks = users[place(intruder)]
        yield Fault(
            at=_location(intruder, recording),
            harm="fatal",
            message=f"This fails on real GPUs: {numbered('rank', ranks)} use NCCL from the same GPU",
            cost='NCCL stops the job with "Duplicate GPU detected", or hangs if it has already connected the ranks.',
            fix="Call `torch.cuda.set_device(local_rank)` first, and keep each rank's tensors on that GPU.",
            chain=_chain(intruder.stack),
            subject="shared GPU",
            evidence=[
                Evidence(f"Rank {rank} called `{seen.call}` with a tensor on GPU {seen.gpu}.", rank=rank)
                for rank, seen in sorted(ranks.items())
            ],
        )


def _location(seen: Sighting, recording: Recording) -> Location:
    return recording.locate(seen.stack[-1].path, seen.stack[-1].line) if seen.stack else Location("")


def _chain(stack: Sequence[SourceLine]) -> list[Related]:
    return [Related(caller.path, caller.line, caller.line, f"leads to {callee}") for caller, callee in pairwise(stack)]


RULE = Rule(
    id="fails-on-gpu",
    family="device",
    summary="A call that works on the CPU raises an error on real GPUs",
    explanation="""
        Virtual GPUs compute on the CPU, which accepts calls that CUDA and NCCL reject. The run lets such a call pass,
        so that the rest of the job is still checked, and reports it here.

        It covers tensors from two devices in one operator, `.numpy()` on a GPU tensor, a CPU tensor in an NCCL
        collective, two ranks that use NCCL from one GPU, a generator for another kind of device, pinning a GPU tensor,
        sequence lengths or a generator's state on a GPU, `binary_cross_entropy` under autocast, a backward pass
        through a recurrent layer in eval mode, and operators with no CUDA kernel: products of integer matrices,
        factorisations in half precision, and histograms.
    """,
    silent="""
        The mixes that torch allows: a scalar or indices from the CPU, `copy_`, and assignment to a slice. An error that
        the job catches, unless the handler gives up on the optimizer step. A tensor whose device the simulation cannot
        know, such as one that came through DLPack.
    """,
    fix="Put each tensor on the device that the call needs.",
    bad="""
        model = model.cuda()
        loss = model(batch).sum()
    """,
    good="""
        model = model.cuda()
        loss = model(batch.cuda()).sum()
    """,
    confirmation="Only a dry run on virtual GPUs or an estimate raises it. On real GPUs the job itself crashes.",
    sources=("https://docs.pytorch.org/docs/stable/notes/cuda.html",),
    observe=observe,
)
