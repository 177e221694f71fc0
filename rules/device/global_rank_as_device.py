"""A GPU that is chosen by the rank among all nodes."""

from collections.abc import Iterator

from auditor.rule import (
    Fault,
    Finding,
    Judgement,
    Link,
    ModelLoaded,
    MultiProcess,
    Recording,
    Rule,
    Timeline,
    indexed_by_global_rank,
)


def check(timeline: Timeline) -> Iterator[Fault]:
    named = [*timeline.devices_named, *((event, event.device_map) for event in timeline.of(ModelLoaded))]
    found = [
        (event, scenario)
        for event, device in sorted(named, key=lambda pair: pair[0].moment.order)
        if (scenario := timeline.on_several_ranks(event, indexed_by_global_rank(device)))
        # A script that spawns its own ranks has them all on one node, unless it says otherwise.
        and event.context.nearest("process") is None
    ]
    if not found:
        return
    (event, scenario), launches = found[0], [each for each in timeline.of(MultiProcess) if each.several_nodes]
    yield Fault(
        at=event.at,
        severity="warning" if launches else "note",
        confidence="high" if launches else "low",
        message="The GPU's index is the global rank, which is out of range on every node but the first",
        cost='On a second node the job fails with "invalid device ordinal", after its wait in the queue.'
        + ("" if launches else " This is a note because no launch command in the project asks for several nodes."),
        chain=timeline.chain(
            Link(launches[0], "starts the script on several nodes") if launches else scenario.link,
            Link(event, "names a GPU by the global rank", traced=True),
        ),
        conditions=[*timeline.conditions(scenario.when, event), "when it runs on several nodes"],
        witnesses=[other.at for other, _ in found],
    )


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
        The rank modulo the number of GPUs; a local rank; the index that `mp.spawn` passes, and `get_rank()` in a
        process that it started. It is a note unless a launch command asks for several nodes.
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
