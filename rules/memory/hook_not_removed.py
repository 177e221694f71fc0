"""A hook that repeated code adds to the same module or parameter again and again."""

from collections import defaultdict
from collections.abc import Iterator

from auditor.rule import Evidence, Fault, Finding, Judgement, Link, Recording, Rule, Sighting, Timeline
from auditor.rule.memory import header_of, piled_hooks


def check(timeline: Timeline) -> Iterator[Fault]:
    for hook in piled_hooks(timeline):
        added, header = hook.added, header_of(hook.repeated_by)
        often = "call" if hook.repeated_by.kind == "call" else "step" if hook.on_each_step else "pass of the loop"
        fate = "its handle is thrown away" if hook.dropped else "its handle is never used"
        yield Fault(
            at=added.at,
            harm="real",
            doubts=hook.doubts,
            message=f"`{added.method}` adds one more hook on every {often}, and none is removed",
            cost="All the earlier hooks still run, so each step is slower than the last, and whatever they refer to "
            "or collect stays in memory.",
            chain=timeline.chain(
                Link(added, "this loop repeats it", header, first=True) if header else None,
                Link(added, f"adds a hook, and {fate}", traced=True),
            ),
            conditions=timeline.conditions(added.guard),
        )


class HookCount(Sighting, frozen=True):
    """A hook was added to a module or a tensor."""

    # Tells the objects apart.
    serial: int
    target: str
    # The hooks of this kind that it has now.
    hooks: int


def confirm(finding: Finding, recording: Recording) -> Judgement:
    histories: defaultdict[tuple[int, int], list[HookCount]] = defaultdict(list)
    for count in recording.sightings(HookCount):
        if count.rank is not None and count.is_under(finding):
            histories[count.rank, count.serial].append(count)
    repeated = {rank: counts for (rank, _), counts in histories.items() if len(counts) > 1}
    piling = {rank: counts for (rank, _), counts in histories.items() if counts[-1].hooks > counts[0].hooks}
    if not repeated:
        return Judgement.nothing_seen(finding, recording, "This line ran, but hooked nothing twice. Raise `--steps`.")
    evidence = [
        Evidence(
            f"Rank {rank}: this line hooked one `{counts[0].target}` {len(counts)} times, and its hooks went from "
            f"{counts[0].hooks} to {counts[-1].hooks}.",
            rank=rank,
        )
        for rank, counts in sorted((piling or repeated).items())
    ]
    return Judgement("confirmed" if piling else "not-reproduced", evidence)


RULE = Rule(
    id="hook-not-removed",
    family="memory",
    summary="Repeated code adds a hook to the same module and never removes it",
    explanation="""
        A hook stays on its module or parameter until its handle's `remove` is called. Dropping the handle removes
        nothing. A line that registers one on every step or epoch therefore leaves a growing stack of them, and all of
        them run in every later pass.
    """,
    silent="""
        A hook that is registered once, also behind a flag or a test of the step; one hook for each layer; a handle
        that is removed or used in a `with`; hooks on a step's own tensors, or on a model that each pass makes anew;
        projects that empty `_forward_hooks` themselves.
    """,
    fix="Register the hook once, before the loop. Or keep the handle, and call its `remove()` in a `finally`.",
    bad="""
        for batch in loader:
            model.register_forward_hook(print)
            model(batch).mean().backward()
    """,
    good="""
        for batch in loader:
            with model.register_forward_hook(print):
                model(batch).mean().backward()
    """,
    confirmation="A dry run confirms it when this line hooks the same object again and the object's hooks increase.",
    sources=("https://github.com/NeuroBench/neurobench/issues/184",),
    check=check,
    confirm=confirm,
)
