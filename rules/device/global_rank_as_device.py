"""A GPU that is chosen by the rank among all nodes."""

from collections.abc import Iterator

from auditor.rule import Fault, Finding, Judgement, Link, MultiProcess, Patch, Recording, Rule, Timeline, patch
from auditor.rule.devices import (
    GlobalIndex,
    doubts_about,
    global_indices,
    to_local_rank,
)
from auditor.rule.fixes import may_be_another_device, surely_has_local_rank

from ._fixes import local_rank

_MOST_OTHERS_SHOWN = 5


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
            message="The GPU's index is the global rank, which is out of range on every node but the first",
            cost='On a second node the job fails with "invalid device ordinal", after its wait in the queue.',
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
    return Judgement.not_exercised("A dry run has one node, where the global rank and the local rank are equal.")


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
    confirmation="A dry run cannot show it: all of its ranks are on one node, where the two ranks are equal.",
    sources=("https://github.com/meta-llama/llama-cookbook/issues/90", "https://github.com/huggingface/trl/pull/515"),
    check=check,
    confirm=confirm,
)
