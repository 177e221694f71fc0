"""Data-parallel training in which every rank, or every worker, reads all of the data."""

from collections.abc import Iterator, Sequence

from auditor.rule import Evidence, Fault, Finding, Invariant, Judgement, Link, Recording, Rule, Tested, Timeline, doubt
from auditor.rule.data import RepeatedByWorkers, Unsplit, streams_repeated_by_workers, unsplit_loaders

from .._sightings import one_for_each_rank
from .._wording import counted, numbered
from ._same_data import (
    FirstBatches,
    InputComparison,
    LoaderComparison,
    Repetition,
    first_batches,
    inputs_compared,
    loaders_compared,
    repetition_in,
    streams_repeated,
)

_BY_WORKERS = "workers"
_WHOLE_SET = "This training loader has no `DistributedSampler`, so every rank goes through the whole data set"
_SAME_GRADIENTS = "The ranks compute the same gradients from the same batches, so the other GPUs add nothing."
_LONG_EPOCH = "An epoch takes as long as on one GPU, and shows each sample once for every rank."
_SHARE_AMONG_WORKERS = "In `__iter__`, keep only this worker's share, as `torch.utils.data.get_worker_info()` gives it."
_TELL_THE_RANK = "Use a `DistributedSampler`, and let it take its rank and the number of ranks from the process group."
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
        else _WHOLE_SET,
        cost=_SAME_GRADIENTS if unsplit.identical else _LONG_EPOCH,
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
        fix=_SHARE_AMONG_WORKERS,
        subject=_BY_WORKERS,
        chain=timeline.chain(
            Link(read.built, f"copies `{name}`, which never asks which worker it is in", traced=True),
            Link(read, "is trained on here"),
        ),
        conditions=timeline.conditions(repeated.when, read),
    )


def confirm(finding: Finding, recording: Recording) -> Judgement:
    seen = [each for each in first_batches(recording) if each.is_under(finding)]
    # A function that builds several loaders is known by the first that each rank read.
    first = one_for_each_rank(seen)
    if not first:
        return Judgement.not_exercised("The run read no two batches of this loader.")
    one = first[0]
    if finding.subject == _BY_WORKERS:
        if one.workers < 2:
            return Judgement.not_exercised("The loader had fewer than two workers in this run.")
        return Judgement("confirmed" if one.repeats else "not-reproduced", [_of_workers(one)])
    if len(first) < 2:
        return Judgement.not_exercised("Only one rank read this loader.")
    if repeated := repetition_in(first):
        return Judgement("confirmed", [_of_ranks(repeated, first)])
    if all(each.draws_all for each in first) and one.contents is None:
        return Judgement.not_exercised("Each rank draws its whole data set, whose contents could not be compared.")
    return Judgement("not-reproduced", [Evidence("The ranks began with different batches, from different samples.")])


def _of_workers(one: FirstBatches) -> Evidence:
    gave = "the same batch" if one.repeats else "different batches"
    return Evidence(f"The first two of {one.workers} workers gave {gave}.", rank=one.rank)


def _of_ranks(repeated: Repetition, first: Sequence[FirstBatches]) -> Evidence:
    ranks = numbered("rank", (each.rank for each in first))
    if repeated == "batches":
        return Evidence(f"On {ranks}, the loader began with the same two batches.")
    return Evidence(f"Each of {ranks} draws all {first[0].samples:,} samples of a data set that begins alike.")


def observe(recording: Recording, findings: list[Finding]) -> Iterator[Fault]:
    faults = [_loader_seen(recording, each) for each in loaders_compared(recording) if each.repeated]
    faults += (_workers_seen(recording, each) for each in streams_repeated(recording))
    faults += (_inputs_seen(recording, each) for each in inputs_compared(recording) if each.are_equal)
    yield from {fault.at: fault for fault in reversed(faults)}.values()


def _loader_seen(recording: Recording, seen: LoaderComparison) -> Fault:
    assert seen.repeated
    one, step = seen.first[0], seen.steps[0]
    if one.stream:
        message = "Nothing splits this loader's stream by rank, so the ranks train on the same batches"
    elif one.draws_all:
        message = _WHOLE_SET
    else:
        message = "This loader's sampler gives the ranks the same samples, so they train on the same batches"
    return Fault(
        at=recording.innermost(one.stack),
        harm="real",
        # With no epochs, ranks that draw independently lose next to nothing.
        doubts=doubt("may-be-meant", seen.repeated == "samples" and not seen.in_epochs),
        message=message,
        cost=_SAME_GRADIENTS if seen.repeated == "batches" else _LONG_EPOCH,
        fix=_SHARE_STREAM if one.stream else None if one.draws_all else _TELL_THE_RANK,
        chain=[
            *recording.link(one.stack, "has the same samples on every rank"),
            *recording.link(step.stack, "trains on them, and the ranks' gradients are averaged"),
        ],
        witnesses=recording.places(one.stack),
        evidence=[_of_ranks(seen.repeated, seen.first)],
    )


def _workers_seen(recording: Recording, one: FirstBatches) -> Fault:
    return Fault(
        at=recording.innermost(one.stack),
        harm="real",
        message="Each worker reads this loader's stream from the start, so every sample comes once for each worker",
        cost=f"With {one.workers} workers, each batch is trained on that many times in a row.",
        fix=_SHARE_AMONG_WORKERS,
        subject=_BY_WORKERS,
        witnesses=recording.places(one.stack),
        evidence=[_of_workers(one)],
    )


def _inputs_seen(recording: Recording, seen: InputComparison) -> Fault:
    text = f"On {numbered('rank', seen.ranks)}, the model's inputs were equal in each of {seen.steps} steps."
    return Fault(
        at=recording.innermost(seen.stack),
        harm="real",
        message="The model gets the same inputs on every rank, so the ranks train on the same batches",
        cost=_SAME_GRADIENTS,
        fix="Give each rank its own share of the data, or add the rank to the seed from which batches are drawn.",
        witnesses=recording.places(seen.stack),
        evidence=[Evidence(text)],
    )


def test(recording: Recording) -> Tested:
    if len(recording.ranks) < 2:
        return Tested.not_exercised("the job has one rank")
    if shared_out := next((each for each in recording.stand_ins if each.by_rank), None):
        return Tested.not_exercised(f"the samples of `{shared_out.name}` were made up for each rank")
    loaders = [each for each in loaders_compared(recording) if each.differ]
    if loaders:
        return Tested.held(f"{counted(len(loaders), 'training loader')} gave the ranks different batches")
    if any(each.differ for each in inputs_compared(recording, from_loaders=True)):
        return Tested.held("the model's inputs differed between the ranks")
    return Tested.not_exercised("no ranks that average their gradients trained on changing data that could be compared")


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

        A run leaves alone ranks that do not average their gradients, as in tensor and pipeline parallelism; ranks that
        slice, broadcast or exchange one batch; prompts from which each rank generates; sampling with replacement; and
        inputs that never change, or that are pure noise.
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
        sample of the same data set. It raises the same by itself for a loader that is trained on, and with no loader
        when the model's inputs change from step to step and are equal on the ranks.
        Until then the scan's finding is a note, since most of its warnings on unseen code were not worth fixing.
    """,
    sources=(
        "https://github.com/clovaai/voxceleb_trainer/issues/98",
        "https://github.com/huggingface/datasets/issues/5360",
    ),
    unproven=True,
    check=check,
    confirm=confirm,
    observe=observe,
    invariant=Invariant(statement="Ranks train on different data", test=test),
)
