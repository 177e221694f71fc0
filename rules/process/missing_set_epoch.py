"""A `DistributedSampler` that shuffles every epoch alike."""

from collections.abc import Iterator

from auditor.rule import (
    Evidence,
    Fault,
    Finding,
    Judgement,
    Link,
    LoaderPassed,
    Patch,
    Recording,
    Rule,
    Sighting,
    Timeline,
    patch,
    repeated_orders,
)
from auditor.rule.data import RepeatedOrder
from auditor.rule.fixes import has_the_sampler

_REPLAYED = "replayed"
_REPLACE_CYCLE = (
    "Replace `itertools.cycle`, which also keeps every batch in memory, with a generator that calls "
    "`sampler.set_epoch(epoch)` before each pass."
)


def check(timeline: Timeline) -> Iterator[Fault]:
    for order in repeated_orders(timeline):
        event, made_at = order.event, order.made_at
        yield Fault(
            at=event.at,
            harm="real",
            doubts=order.doubts,
            message=f"{_cause(order)}, so every epoch has the same batches",
            cost="Each rank sees the same samples in the same order throughout the run. Nothing fails, and the model "
            "may end up worse.",
            fix=_REPLACE_CYCLE if order.replayed else None,
            chain=timeline.chain(
                Link(event, "shuffles by its seed and its epoch, which never changes", at=made_at, first=True),
                Link(order.set_once, "never gives it another epoch") if order.set_once else None,
                Link(event, "stores one pass" if order.replayed else "each epoch reads it again here", traced=True),
            ),
            conditions=timeline.conditions(event.guard, event),
            subject=_REPLAYED if order.replayed else None,
            patch=None if order.replayed or order.inferred else _set_epoch(timeline, event),
        )


def _cause(order: RepeatedOrder) -> str:
    if order.replayed:
        return "`itertools.cycle` replays the first pass over the `DistributedSampler`"
    name = order.event.shuffled_by.cls.name if order.event.shuffled_by else "DistributedSampler"
    if order.remade:
        return f"Each new `{name}` starts at epoch 0 with the same seed"
    return f"The `{name}` is {'told one epoch only' if order.set_once else 'never told the epoch'}"


def _set_epoch(timeline: Timeline, event: LoaderPassed) -> Patch | None:
    editor = timeline.editor(event)
    loop = editor.inner_loop
    if not loop or (surely := has_the_sampler(timeline, event, loop.items)) is False:
        return None
    sampler = f"getattr({loop.items_text}, {editor.quoted('sampler')}, None)"
    only_if = None if surely else f"hasattr({sampler}, {editor.quoted('set_epoch')})"
    edits = editor.before_inner_loop(f"{loop.items_text}.sampler.set_epoch({loop.counter})", only_if=only_if)
    return patch("Tell the sampler the epoch", edits, safe=True)


class Shuffle(Sighting, frozen=True):
    """The start of one pass over a `DistributedSampler`."""

    # The sampler's seed plus its epoch, which is all that its order depends on.
    seed: int


def confirm(finding: Finding, recording: Recording) -> Judgement:
    if finding.subject == _REPLAYED:
        return Judgement.not_exercised("A dry run does not see the batches that `itertools.cycle` replays.")
    evidence, repeats = [], False
    for number in recording.ranks:
        passes = [each for each in recording.sightings(Shuffle) if each.rank == number and each.is_under(finding)]
        # A loader with workers starts its sampler twice for one pass.
        seeds = list({each.step: each.seed for each in passes}.values())
        if len(seeds) > 1:
            repeats |= len(set(seeds)) == 1
            listed = ", ".join(map(str, seeds))
            evidence.append(Evidence(f"Rank {number}: {len(seeds)} passes had the seeds {listed}.", rank=number))
    if evidence:
        return Judgement("confirmed" if repeats else "not-reproduced", evidence)
    return Judgement.nothing_seen(
        finding, recording, "This line ran, but no second pass over a shuffled sampler began there."
    )


RULE = Rule(
    id="missing-set-epoch",
    family="process",
    summary="A `DistributedSampler` gives the same order in every epoch",
    explanation="""
        All ranks must shuffle alike to split the data without overlap, so the sampler draws its order from its seed and
        its epoch. The epoch changes only through `set_epoch`.

        That also holds for an endless generator or iterator around the loader, for a sampler that is made anew in each
        epoch with the same seed, and for the project's own samplers that seed by `self.epoch`.
    """,
    silent="""
        `shuffle=False`; a single pass; evaluation; a new seed for each epoch; a sampler that counts its own epochs; a
        loader that Lightning, Fabric, Accelerate or a Trainer runs; a `set_epoch` on an object of unknown class.
    """,
    fix="Call `sampler.set_epoch(epoch)` before each pass over the loader.",
    bad="""
        sampler = torch.utils.data.DistributedSampler(range(100))
        loader = torch.utils.data.DataLoader(range(100), sampler=sampler)
        for epoch in range(10):
            for batch in loader:
                model(batch).backward()
    """,
    good="""
        sampler = torch.utils.data.DistributedSampler(range(100))
        loader = torch.utils.data.DataLoader(range(100), sampler=sampler)
        for epoch in range(10):
            sampler.set_epoch(epoch)
            for batch in loader:
                model(batch).backward()
    """,
    confirmation="A dry run confirms it when two passes that begin on this line are shuffled with the same seed.",
    sources=(
        "https://github.com/kan-bayashi/ParallelWaveGAN/issues/177",
        "https://github.com/areal-project/AReaL/pull/632",
    ),
    check=check,
    confirm=confirm,
)
