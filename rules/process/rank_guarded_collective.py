"""A collective under a test of the rank."""

from collections.abc import Iterator

from auditor.rule import Evidence, Fault, Finding, Judgement, Link, Recording, Rule, Timeline, lone_collectives

from ._waits import evidence_of


def check(timeline: Timeline) -> Iterator[Fault]:
    for lone in lone_collectives(timeline):
        call, scenario = lone.call, lone.scenario
        callers, absent = ("only the first rank", "the others") if lone.on_first else ("every rank but the first", "it")
        doubtful = lone.unsure or timeline.library or scenario.hypothetical
        yield Fault(
            at=call.at,
            severity="note" if doubtful else "warning",
            confidence="low" if doubtful else "high" if scenario.firm else "medium",
            message=f"{call.what} needs every rank, and {callers} calls it",
            cost=f"The caller waits for {absent} until the process group times out, with the GPUs idle."
            + (" This is a note because code that the scan did not see may make the matching call." * doubtful),
            chain=timeline.chain(scenario.link, Link(call, f"{callers} gets here", traced=True)),
            conditions=timeline.conditions_of(scenario, call),
        )


def confirm(finding: Finding, recording: Recording) -> Judgement:
    hang = recording.hang
    calls = [hang.call, *(state.call for state in hang.ranks if state.call)] if hang else []
    if hang and any(finding.covers(frame.path, frame.line) for call in calls for frame in call.site.stack):
        return Judgement("confirmed", evidence_of(hang))
    if len(recording.ranks) < 2:
        return Judgement.not_exercised("Only one rank ran, and a hang takes two. Run with `--devices 2`.")
    ran = recording.executed(finding.path, finding.line, finding.end_line)
    if recording.completed and ran == set(recording.ranks):
        return Judgement("not-reproduced", [Evidence("Every rank ran this line, and the run completed.")])
    if ran:
        return Judgement.not_exercised("This line ran on some ranks only, but the run ended before a hang was certain.")
    return Judgement.not_exercised(
        "This line did not run." if recording.completed else "The run ended before this line."
    )


RULE = Rule(
    id="rank-guarded-collective",
    family="process",
    summary="Only some ranks call something that needs them all",
    explanation="""
        A collective returns when every rank of the group has called it. Under a test of the rank, `@rank_zero_only` or
        an early return, the rest never do. Many are disguised: `save_checkpoint` of DeepSpeed and of Lightning's
        Trainer, `fabric.save`, and Accelerate's `gather` and `wait_for_everyone`.
    """,
    silent="""
        A call of the same kind that only the other ranks make, as with paired barriers; a subgroup; `send` and `recv`;
        `torch.save`. The scan does not yet know FSDP's `state_dict`, `metric.compute()` and `sync_dist=True` as
        collectives; a dry run reports those as `rank-hang`.
    """,
    fix="Make the call on every rank, and guard only what is done with its result.",
    bad="""
        dist.init_process_group("gloo")
        loss = torch.ones(1)
        if dist.get_rank() == 0:
            dist.all_reduce(loss)
            print(loss)
    """,
    good="""
        dist.init_process_group("gloo")
        loss = torch.ones(1)
        dist.all_reduce(loss)
        if dist.get_rank() == 0:
            print(loss)
    """,
    confirmation="A dry run on two or more ranks confirms it when their collectives diverge at this call.",
    sources=(
        "https://github.com/deepspeedai/DeepSpeed/issues/2993",
        "https://github.com/Lightning-AI/pytorch-lightning/issues/18148",
    ),
    check=check,
    confirm=confirm,
)
