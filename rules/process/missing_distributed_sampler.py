"""Data-parallel training in which every rank, or every worker, reads all of the data."""

from collections.abc import Iterator

from auditor.rule import Evidence, Fault, Finding, Judgement, Link, Recording, Rule, Sighting, Timeline
from auditor.rule.data import RepeatedByWorkers, Unsplit, streams_repeated_by_workers, unsplit_loaders

_BY_WORKERS = "workers"
_PREPARE = "Pass the loader to `accelerator.prepare` too, and read the one that it returns."
_SHARE_STREAM = (
    "Give each rank its own share of the stream: every `world_size`-th file or record, starting at `rank`, or "
    "`split_dataset_by_node` for Hugging Face Datasets."
)


def check(timeline: Timeline) -> Iterator[Fault]:
    by_rank = {unsplit.read.built.at: unsplit for unsplit in unsplit_loaders(timeline)}
    yield from (_same_on_each_rank(timeline, unsplit) for unsplit in by_rank.values())
    for repeated in streams_repeated_by_workers(timeline):
        if repeated.read.built.at not in by_rank:
            yield _same_in_each_worker(timeline, repeated)


def _same_on_each_rank(timeline: Timeline, unsplit: Unsplit) -> Fault:
    read, scenario, wrapped = unsplit.read, unsplit.scenario, unsplit.wrapped
    streams = unsplit.kind == "stream"
    reading = f"{read.reader} trains on it, and does not split it" if read.reader else "every rank trains on it here"
    return Fault(
        at=read.built.at,
        harm=unsplit.harm,
        doubts=unsplit.doubts,
        message="Nothing splits this loader's stream by rank, so every rank trains on all of it"
        if streams
        else "This training loader has no `DistributedSampler`, so every rank goes through the whole data set",
        cost="The ranks compute the same gradients from the same batches, so the other GPUs add nothing."
        if unsplit.identical
        else "An epoch takes as long as on one GPU, and shows each sample once for every rank.",
        fix=_PREPARE if unsplit.is_left_out_of_prepare else _SHARE_STREAM if streams else None,
        chain=timeline.chain(
            scenario.link if scenario and not (wrapped and scenario.evidence.at == wrapped.at) else None,
            Link(wrapped, f"{wrapped.what} averages the ranks' gradients") if wrapped and not read.reader else None,
            Link(read.built, "has the same samples on every rank", traced=True),
            Link(read, reading),
        ),
        conditions=timeline.conditions(scenario.when if scenario else unsplit.when, read),
    )


def _same_in_each_worker(timeline: Timeline, repeated: RepeatedByWorkers) -> Fault:
    read, name = repeated.read, repeated.dataset.cls.name
    return Fault(
        at=read.built.at,
        harm="real",
        doubts=repeated.doubts,
        message=f"Each worker runs `{name}.__iter__` from the start, so every sample comes once for each worker",
        cost=f"With {read.built.workers.usual} workers, each batch is trained on that many times in a row.",
        fix="In `__iter__`, keep only this worker's share, as `torch.utils.data.get_worker_info()` gives it.",
        subject=_BY_WORKERS,
        chain=timeline.chain(
            Link(read.built, f"copies `{name}`, which never asks which worker it is in", traced=True),
            Link(read, "is trained on here"),
        ),
        conditions=timeline.conditions(repeated.when, read),
    )


class FirstBatches(Sighting, frozen=True):
    """The start of a loader's first pass. Its stack is that of the loader's construction."""

    # Digests of its first two batches, and of the start of what its data set holds. None if there was nothing to read.
    batches: tuple[str | None, ...]
    contents: str | None
    # How many samples the data set has and how many the sampler draws, where they say.
    samples: int | None
    drawn: int | None
    workers: int


def confirm(finding: Finding, recording: Recording) -> Judgement:
    seen = [each for each in recording.sightings(FirstBatches) if each.is_under(finding) and each.batches[0]]
    # A function that builds several loaders is known by the first that each rank read.
    first = {each.rank: each for each in reversed(seen)}
    if not first:
        return Judgement.not_exercised("The run read no two batches of this loader.")
    one = first[min(first, key=lambda rank: rank or 0)]
    if finding.subject == _BY_WORKERS:
        if one.workers < 2:
            return Judgement.not_exercised("The loader had fewer than two workers in this run.")
        same = one.batches[0] == one.batches[1]
        text = f"The first two of {one.workers} workers gave {'the same batch' if same else 'different batches'}."
        return Judgement("confirmed" if same else "not-reproduced", [Evidence(text, rank=one.rank)])
    if len(first) < 2:
        return Judgement.not_exercised("Only one rank read this loader.")
    if len({each.batches for each in first.values()}) == 1:
        return Judgement("confirmed", [Evidence(f"All {len(first)} ranks began with the same two batches.")])
    if one.samples and all((each.samples, each.drawn) == (one.samples, one.samples) for each in first.values()):
        if one.contents is None:
            return Judgement.not_exercised("Each rank draws its whole data set, whose contents could not be compared.")
        if all(each.contents == one.contents for each in first.values()):
            text = f"Each of {len(first)} ranks draws all {one.samples:,} samples of a data set that begins alike."
            return Judgement("confirmed", [Evidence(text)])
    return Judgement("not-reproduced", [Evidence("The ranks began with different batches, from different samples.")])


RULE = Rule(
    id="missing-distributed-sampler",
    family="process",
    summary="Every rank, or every worker, trains on the same samples",
    explanation="""
        DDP, FSDP and DeepSpeed average gradients and leave the data to the script. Without a sampler or a split of its
        own, each rank reads everything, and ranks that are seeded alike read it in the same order.

        An iterable data set takes no sampler, and Lightning and Fabric do not split one. It is also copied to each of
        a loader's workers, which all start from the beginning.
    """,
    silent="""
        An indexed data set that Lightning, Fabric, Accelerate, a Trainer or `deepspeed.initialize(training_data=)`
        loads; a job that slices, shards or opens data by rank; a sampler or data set that looks at the rank; random
        data, unless all ranks are seeded alike; evaluation; streams of other libraries; a script whose launch commands
        all start one process; a data set made from batches or outputs, such as rollouts. Ranks that are not
        seen to shuffle alike get a note if each has a seed of its own, or if the job may end after a number of steps.
        So does a data set that makes no use of its index, and a sampler with a setting that could not be traced.
    """,
    fix="Pass `sampler=DistributedSampler(dataset)` in place of `shuffle`, and call its `set_epoch` before each epoch.",
    bad="""
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        model = nn.parallel.DistributedDataParallel(model.cuda())
        for batch in torch.utils.data.DataLoader(dataset, shuffle=True):
            model(batch).backward()
    """,
    good="""
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        model = nn.parallel.DistributedDataParallel(model.cuda())
        for batch in torch.utils.data.DataLoader(dataset, sampler=torch.utils.data.DistributedSampler(dataset)):
            model(batch).backward()
    """,
    confirmation="""
        A dry run confirms it when all ranks, or two workers, begin with the same batches, or when each rank draws every
        sample of the same data set.
        Until then it is a note, since most of this rule's warnings on unseen code were not worth fixing.
    """,
    sources=(
        "https://github.com/clovaai/voxceleb_trainer/issues/98",
        "https://github.com/huggingface/datasets/issues/5360",
    ),
    unproven=True,
    check=check,
    confirm=confirm,
)
