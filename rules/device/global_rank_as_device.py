"""A GPU that is chosen by the rank among all nodes."""

from collections.abc import Iterable, Iterator

from auditor.rule import (
    Evidence,
    Fault,
    Finding,
    GpuRecording,
    Judgement,
    Link,
    Location,
    MultiProcess,
    Patch,
    Recording,
    Rule,
    Sighting,
    SourceLine,
    Timeline,
    patch,
)
from auditor.rule.devices import (
    GlobalIndex,
    doubts_about,
    global_indices,
    to_local_rank,
)
from auditor.rule.fixes import may_be_another_device, surely_has_local_rank

from .._wording import numbered
from ._fixes import local_rank

_MOST_OTHERS_SHOWN = 5
_MESSAGE = "The GPU's index is the global rank, which is out of range on every node but the first"
_COST = 'On a second node the job fails with "invalid device ordinal", after its wait in the queue.'


class GpuMissing(Sighting, frozen=True):
    """A process ended with an error about a GPU's index that is too high."""

    # A remainder or a difference may lie between the rank and the index.
    may_be_reduced: bool


def check(timeline: Timeline) -> Iterator[Fault]:
    several_nodes = next((each for each in timeline.of(MultiProcess) if each.several_nodes), None)
    for first, *others in global_indices(timeline):
        event, scenario = first.event, first.scenario
        source = first.source if first.source and not event.at.contains(first.source) else None
        handovers = [at for at in first.handovers if at != source]
        yield Fault(
            at=first.at,
            harm="real",
            doubts=doubts_about(timeline, first),
            # One argument brings the rank to all its uses in a function or a class.
            cause=next(reversed(first.handovers), None),
            message=_MESSAGE,
            cost=_COST,
            chain=timeline.chain(
                Link(several_nodes, "starts the script on several nodes") if several_nodes else scenario.link,
                Link(event, "the rank among all nodes is read here", source) if source else None,
                *(Link(event, "the global rank is passed on here", at) for at in handovers[:_MOST_OTHERS_SHOWN]),
                Link(event, "names a GPU by it", first.at),
                *(Link(other.event, "names a GPU by it too", other.at) for other in others[:_MOST_OTHERS_SHOWN]),
            ),
            conditions=[*timeline.conditions(scenario.when, event), "when it runs on several nodes"],
            witnesses=[each.event.at for each in (first, *others)],
            patch=_use_the_local_rank(timeline, [first, *others]),
        )


def _use_the_local_rank(timeline: Timeline, indices: list[GlobalIndex]) -> Patch | None:
    """Only the expressions that name a GPU change, so the global rank keeps its other uses."""
    parts = []
    for index in indices:
        if not index.trail or index.event.context.nearest("process") or may_be_another_device(timeline, index.trail):
            return None
        rank, imported = local_rank(timeline.editor(index.event))
        can_read_it = surely_has_local_rank(timeline, index.event) and index.at.path == index.event.at.path
        if not (edit := to_local_rank(index.trail, rank if can_read_it else None)):
            return None
        parts += [[edit], imported if edit.text == rank else []]
    # A function may get callers outside the project that give it another index.
    in_place = all(index.trail[0].function is index.trail[-1].function for index in indices)
    return patch("Use the local rank", *parts, safe=in_place)


def confirm(finding: Finding, recording: Recording) -> Judgement:
    if recording.nodes == 1:
        return Judgement.not_exercised(
            "This run had one node, where the global rank and the local rank are equal. Run with `--nodes 2`."
        )
    if recording.gpu is None:
        return Judgement.not_exercised("The job ran on the CPU, where no GPU is named.")
    places = (finding.location, *finding.witnesses)
    failures = [
        failure
        for failure in recording.sightings(GpuMissing)
        if recording.node_of(failure.rank) and any(_is_within(at, places) for at in failure.stack)
    ]
    if failures:
        return Judgement("confirmed", _evidence(failures, recording))
    later = [rank for rank in recording.executed(finding.location) if recording.node_of(rank)]
    if later and recording.completed:
        text = f"{numbered('Rank', later)} ran this line beyond the first node, and named no GPU that is not there."
        return Judgement("not-reproduced", [Evidence(text)])
    return Judgement.not_exercised("No rank beyond the first node was seen to get through this line.")


def _is_within(at: SourceLine, places: Iterable[Location]) -> bool:
    return any(place.path == at.path and place.line <= at.line <= place.end_line for place in places)


def observe(recording: Recording, findings: list[Finding]) -> Iterator[Fault]:
    failures = [failure for failure in recording.sightings(GpuMissing) if failure.stack and failure.role == "rank"]
    is_known = any(one.rule == RULE.id and one.verdict == "confirmed" for one in findings)
    if is_known or not failures or any(each.may_be_reduced or not recording.node_of(each.rank) for each in failures):
        return
    stack = failures[0].stack
    if _suits_the_first_node(stack[-1], recording):
        yield Fault(
            at=recording.innermost(stack),
            harm="real",
            message=_MESSAGE,
            cost=_COST,
            chain=recording.link(stack[:-1], "every rank makes this call"),
            witnesses=recording.places(stack),
            evidence=_evidence(failures, recording),
        )


def _suits_the_first_node(at: SourceLine, recording: Recording) -> bool:
    """Each of its ranks reached its own GPU from this line."""
    gpu = recording.gpu or GpuRecording()
    reached = {
        (context.rank, context.device)
        for context in gpu.contexts
        if any(SourceLine(frame.path, frame.line) == at for use in context.uses for frame in use.user_frames[-1:])
    }
    first = {(each.rank, each.own_device) for each in gpu.placements if each.node == 0}
    return bool(first) and first <= reached


def _evidence(failures: list[GpuMissing], recording: Recording) -> list[Evidence]:
    nodes = {failure.rank: recording.node_of(failure.rank) for failure in failures}
    return [
        Evidence(f"Rank {rank}, on node {node}, failed for naming a GPU that its node does not have.", rank=rank)
        for rank, node in nodes.items()
    ]


RULE = Rule(
    id="global-rank-as-device",
    family="device",
    summary="The global rank is used as a GPU's index",
    explanation="""
        Each node numbers its GPUs from 0. `RANK`, `get_rank()`, `SLURM_PROCID` and Accelerate's `process_index` count
        across all nodes, whatever the variable that holds them is called. The job works on one node and fails on two.
    """,
    silent="""
        The rank modulo the number of GPUs; a local rank; the index that `mp.spawn` passes; `get_rank()` in a group
        whose ranks are those indices. It is a note unless a command of the project starts the job on several nodes.
    """,
    fix='Use the local rank: `int(os.environ["LOCAL_RANK"])`, `SLURM_LOCALID` or `local_process_index`.',
    bad="""
        # torchrun --nnodes 2 --nproc_per_node 8 train.py
        torch.cuda.set_device(int(os.environ["RANK"]))
        dist.init_process_group("nccl")
    """,
    good="""
        # torchrun --nnodes 2 --nproc_per_node 8 train.py
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
    """,
    confirmation="""
        A dry run with `--nodes 2` confirms it when a rank beyond the first node fails here for want of that GPU. It
        raises it by itself when the same line gives each rank of the first node its own GPU, unless a remainder or a
        difference, such as `rank % 8`, may lead to the index.
    """,
    sources=("https://github.com/meta-llama/llama-cookbook/issues/90", "https://github.com/huggingface/trl/pull/515"),
    check=check,
    confirm=confirm,
    observe=observe,
)
