"""A TorchMetrics object that is updated on every step and never reset."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from auditor.rule import Evidence, Fault, Finding, Judgement, Link, Recording, Rule, Sighting, Timeline, format_bytes
from auditor.rule.memory import StaleMetric, forgotten_inner_metrics, stale_metrics


def check(timeline: Timeline) -> Iterator[Fault]:
    yield from (_inside_another(timeline, attribute, inner) for attribute, inner in forgotten_inner_metrics(timeline))
    for stale in stale_metrics(timeline):
        update = stale.update
        name = f"`{update.name}`" if update.name else f"This `{update.metric.cls.name}`"
        yield Fault(
            at=update.at,
            harm="real",
            doubts=stale.doubts,
            message=f"{name} is updated on every step and never reset",
            cost=_cost(stale),
            chain=timeline.chain(
                Link(update, "made once, for the whole run", stale.made_at, first=True) if stale.made_at else None,
                Link(update, "adds this batch to its state", traced=True),
                Link(stale.compute, "reads the score, which resets nothing") if stale.compute else None,
            ),
            conditions=timeline.conditions(update.guard),
            subject=update.name or None,
        )


def _inside_another(timeline: Timeline, attribute: str, inner: StaleMetric) -> Fault:
    update = inner.update
    return Fault(
        at=inner.made_at or update.at,
        harm="real",
        doubts=inner.doubts,
        message=f"`{attribute}` is a metric inside a metric, and the outer one's `reset` does not reach it",
        cost=_cost(inner),
        chain=timeline.chain(
            Link(update, "made once, with the outer metric", inner.made_at, first=True),
            Link(update, "adds to its state"),
        ),
        subject=attribute,
        witnesses=[update.at],
    )


def _cost(stale: StaleMetric) -> str:
    costs, kind = [], stale.update.metric.cls.name
    if stale.keeps_inputs:
        costs.append(f"`{kind}` keeps something of every batch on the device, so memory grows for the whole run.")
    if stale.compute:
        costs.append("Each score covers all the batches since the run began, so it lags behind the model.")
    return " ".join(costs)


class MetricState(Sighting, frozen=True):
    """A metric at the end of a step. The stack is that of its first update under a finding's line."""

    serial: int
    name: str
    updates: int
    # The resets that threw updates away.
    resets: int
    bytes: int


def confirm(finding: Finding, recording: Recording) -> Judgement:
    histories: defaultdict[tuple[int, int], list[MetricState]] = defaultdict(list)
    for state in recording.sightings(MetricState):
        if state.rank is not None and state.is_under(finding):
            histories[state.rank, state.serial].append(state)
    evidence: dict[int, Evidence] = {}
    for (rank, _), states in sorted(histories.items(), key=lambda item: item[1][-1].bytes):
        for before, after in pairwise(states):
            crosses_an_epoch = before.step in recording.by_rank[rank].breaks
            if crosses_an_epoch and not after.resets and 0 < before.updates < after.updates:
                evidence[rank] = _carried_over(before, states[-1], rank)
    if evidence:
        return Judgement("confirmed", [evidence[rank] for rank in sorted(evidence)])
    if not histories:
        return Judgement.nothing_seen(finding, recording, "This line ran, but no step ended after it updated a metric.")
    if all(states[-1].resets for states in histories.values()):
        return Judgement("not-reproduced", [Evidence("The metric that this line updates was reset during the run.")])
    return Judgement.not_exercised("The metric was updated in one epoch or validation only. Raise `--steps`.")


def _carried_over(before: MetricState, last: MetricState, rank: int) -> Evidence:
    text = (
        f"Rank {rank}: `{last.name}` went on from {before.updates} old update{'s' * (before.updates != 1)} after step "
        f"{before.step}, and held {last.updates} and {format_bytes(last.bytes)} after step {last.step}."
    )
    return Evidence(text, rank=rank, bytes=last.bytes)


RULE = Rule(
    id="metric-not-reset",
    family="memory",
    summary="A TorchMetrics object is updated on every step and never reset",
    explanation="""
        Calling a metric, like its `update`, adds the batch to the metric's state, and `compute` leaves that state as
        it is. Without `reset`, each epoch's score includes all earlier epochs.

        AUROC, average precision and the curves without `thresholds`, the retrieval metrics and some others keep every
        prediction, so their memory grows too. Lightning resets a metric only if `self.log` is given the object itself,
        not its value. A metric that holds another must override `reset` to reach it.
    """,
    silent="""
        A metric object that goes to `self.log` or `self.log_dict`; a reset in any hook, function or collection; a
        metric made anew for each epoch; one evaluation pass; a metric of fixed size of which only each batch's value
        is used; `MaxMetric`, `MinMetric` and running windows; the functional API. It is a note when training is one
        loop with no epochs.
    """,
    fix="Call `reset()` after `compute()` when each epoch ends. In Lightning, give `self.log` the metric object.",
    bad="""
        import torchmetrics
        auroc = torchmetrics.AUROC(task="binary")
        for epoch in range(100):
            for inputs, labels in loader:
                scores = model(inputs)
                scores.mean().backward()
                auroc.update(scores.detach(), labels)
            print(auroc.compute())
    """,
    good="""
        import torchmetrics
        auroc = torchmetrics.AUROC(task="binary")
        for epoch in range(100):
            for inputs, labels in loader:
                scores = model(inputs)
                scores.mean().backward()
                auroc.update(scores.detach(), labels)
            print(auroc.compute())
            auroc.reset()
    """,
    confirmation="A dry run confirms it when the metric's count of updates goes on rising in a second epoch or "
    "validation, and gives the size of its state.",
    sources=(
        "https://github.com/Lightning-AI/torchmetrics/issues/2921",
        "https://github.com/NRCan/geo-deep-learning/issues/582",
    ),
    check=check,
    confirm=confirm,
)
