"""A learning-rate schedule that is sized in one unit and advances in another."""

from collections.abc import Iterator

from auditor.rule import Evidence, Fault, Finding, Invariant, Recording, Rule, Tested

from .._optimizers import on_rank
from .._wording import counted
from ._schedules import Schedule, schedules_in


def observe(recording: Recording, findings: list[Finding]) -> Iterator[Fault]:
    faults = {}
    for schedule in schedules_in(recording):
        if mismatch := schedule.mismatch:
            first = schedule.first
            at = recording.innermost(first.made_at)
            faults[at] = Fault(
                at=at,
                harm="real",
                message=f"the `{first.scheduler}` schedule {mismatch.message}",
                cost=mismatch.cost,
                fix=mismatch.fix,
                chain=recording.link(first.stack, "the updates are taken here"),
                witnesses=recording.places(first.made_at),
                evidence=[_evidence(schedule)],
            )
    yield from faults.values()


def _evidence(schedule: Schedule) -> Evidence:
    first, job = schedule.first, schedule.job
    assert first.curve and job
    positions = ", ".join(f"{update.position:g}" for update in schedule.updates[:5])
    steps = counted(round(first.curve.length), "step")
    length = {"milestones": f"Its last milestone is after {steps}", "decays": f"It decays after every {steps}"}
    sizes = ((job.updates and round(job.updates.most), "update"), (job.epochs, "epoch"))
    return Evidence(
        f"{on_rank(first)}, it stood at {positions} in the first updates. "
        f"{length.get(first.curve.shape, f'Its length is {steps}')}, and the job has "
        f"{' in '.join(counted(count, noun) for count, noun in sizes if count)}.",
        rank=first.rank,
    )


def _test(recording: Recording) -> Tested:
    schedules = list(schedules_in(recording))
    if spanning := [each for each in schedules if each.spans_the_job]:
        return Tested.held(f"{counted(len(spanning), 'schedule')} advanced at a pace that ends with the job")
    if not schedules:
        return Tested.not_exercised("no optimizer that stepped has a torch scheduler that counts steps or epochs")
    if not any(each.first.curve for each in schedules):
        return Tested.not_exercised("the schedule has no length that the run can read")
    return Tested.not_exercised("the schedule's length and pace could not be matched with the job's length")


RULE = Rule(
    id="scheduler-steps-per-rank",
    family="training",
    summary="The learning rate's schedule is sized in one unit and advances in another",
    explanation="""
        A scheduler counts only the calls of its `step`. One that Accelerate has prepared advances once for each process
        at every update, so a length in updates is used up N times too soon on N GPUs. The reverse happens to one that
        is sized from the whole data set and not prepared.

        The same goes for a schedule in epochs that is stepped with each batch, one in updates that is stepped with each
        micro-batch, one in batches under accumulation, and one in steps that is stepped once an epoch, which is
        Lightning's default, or never.
    """,
    silent="""
        Restarts and cycles, including a cosine that is one epoch long; warm-up alone; a schedule that is longer or
        shorter than the job by anything but the number of ranks, of micro-batches or of epochs; one that is made anew
        for each fold or epoch and spans that; one that waits while something else warms the rate up, or is shorter than
        the job and has not begun; a resumed one.
    """,
    fix="Give the schedule's length in the unit in which its `step` is called.",
    bad="""
        schedule = get_scheduler("cosine", optimizer, 0, updates)
        optimizer, schedule = accelerator.prepare(optimizer, schedule)
    """,
    good="""
        schedule = get_scheduler("cosine", optimizer, 0, updates * accelerator.num_processes)
        optimizer, schedule = accelerator.prepare(optimizer, schedule)
    """,
    confirmation="""
        A dry run raises it from how far the scheduler advances with each update. It reads the length of torch's
        schedulers and of those from Transformers and Diffusers, but not of your own functions or DeepSpeed's. The job's
        length comes from Lightning's or the Transformers Trainer, or from the `range`, the loader and the `break` of
        the loops around the step.
    """,
    sources=(
        "https://github.com/huggingface/diffusers/issues/3954",
        "https://github.com/huggingface/diffusers/pull/8312",
        "https://github.com/huggingface/transformers/pull/24088",
    ),
    observe=observe,
    invariant=Invariant(statement="The learning rate's schedule spans the job", test=_test),
    hidden_by=("data", "tokenizer"),
)
