"""A training forward pass that goes round DDP."""

from collections.abc import Iterator

from auditor.rule import Evidence, Fault, Finding, Judgement, Link, Recording, Rule, Sighting, Timeline
from auditor.rule.models import bypasses

from ._confirm import not_seen


def check(timeline: Timeline) -> Iterator[Fault]:
    for bypass in bypasses(timeline):
        wrap, entry, scenario = bypass.wrap, bypass.entry, bypass.scenario
        prepared = wrap.kind == "prepared"
        yield Fault(
            at=entry.at,
            harm="real",
            doubts=bypass.doubts,
            message="the training forward pass goes round the DDP wrapper, so the gradients are never averaged",
            cost="Each rank trains its own copy on its own share of the data. Nothing fails, the copies drift apart, "
            "and the saved model has seen one rank's batches only.",
            fix="Call the model that `prepare` returns, and unwrap it only to save it or to read its attributes."
            if prepared
            else None,
            chain=timeline.chain(
                Link(wrap, "returns the model in a DDP wrapper" if prepared else "wraps the model", traced=True),
                Link(entry, "runs the model inside, and the wrapper is never called for training", traced=True),
                Link(bypass.backward, "leaves each rank with its own gradients"),
            ),
            conditions=timeline.conditions_of(scenario, entry),
            witnesses=[wrap.at],
        )


class Replica(Sighting, frozen=True):
    """A DDP wrapper whose module has had gradients, after a step. The stack is where it was built."""

    # Its own forward passes with autograd on.
    forwards: int
    # The sum of some of its weights.
    checksum: float


def confirm(finding: Finding, recording: Recording) -> Judgement:
    latest = {each.rank: each for each in recording.sightings(Replica) if each.is_under(finding)}
    if not latest:
        return not_seen(finding, recording, "no model under DDP was trained")
    evidence = [
        Evidence(f"Rank {rank}: the wrapper ran {one.forwards} times for training in {one.step} steps.", rank=rank)
        for rank, one in latest.items()
    ]
    if any(one.forwards for one in latest.values()):
        return Judgement("not-reproduced", evidence)
    if len({one.step for one in latest.values()}) == 1 and len({one.checksum for one in latest.values()}) > 1:
        evidence.append(Evidence("The ranks began with the same weights, and now have different ones."))
    return Judgement("confirmed", evidence)


RULE = Rule(
    id="ddp-wrapper-bypassed",
    family="sharding",
    summary="Training goes round the DDP wrapper, so the ranks train different models",
    explanation="""
        DDP averages gradients only in a backward pass that follows a call of the wrapper. A call of `.module`, of the
        model from before the wrap, of `unwrap_model(...)`, or of one of their layers or methods gives the same output
        and skips the averaging.
    """,
    silent="""
        Unwrapping to save, to evaluate or to read an attribute; a step that calls the wrapper as well; a frozen model;
        gradients that are reduced by hand; DeepSpeed, FSDP and Apex's DDP, which hook the layers or the parameters.
    """,
    fix="Call the wrapper. If the step needs another method of the model, call that method from `forward`.",
    bad="""
        model = nn.parallel.DistributedDataParallel(model)
        model.module(torch.ones(4, 2)).sum().backward()
    """,
    good="""
        model = nn.parallel.DistributedDataParallel(model)
        model(torch.ones(4, 2)).sum().backward()
    """,
    confirmation="""
        A dry run confirms it when the wrapped model is trained and the wrapper never runs with autograd on. It also
        compares a checksum of the weights across the ranks.
    """,
    sources=("https://github.com/kohya-ss/sd-scripts/issues/924",),
    check=check,
    confirm=confirm,
)
