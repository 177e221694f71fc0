"""TorchMetrics objects that keep the batches of one epoch into the next."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.choices import when_equal
from auditor.analysis.domain.conditions import Condition, any_of
from auditor.analysis.domain.values import FALSE, TRUE, Instance, Value, built_at, instances_in
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.reach import reach
from auditor.analysis.queries.step_loops import StepLoops, loops_around
from auditor.analysis.queries.unfollowed import unfollowed_that_may
from auditor.analysis.timeline.events.memory import MetricUsed
from auditor.analysis.timeline.timeline import Timeline, asked_once
from auditor.model.finding import Doubt, Location


class StaleMetric(Struct, frozen=True):
    update: MetricUsed
    # Where its score is read while old batches are still in it.
    compute: MetricUsed | None
    # Its state is a list that every update lengthens.
    keeps_inputs: bool
    doubts: set[Doubt]

    @property
    def made_at(self) -> Location | None:
        return built_at(self.update.metric)


@asked_once
def stale_metrics(timeline: Timeline) -> Iterator[StaleMetric]:
    loops = StepLoops(timeline)
    found: dict[Location, StaleMetric] = {}
    for metric, events in _uses(timeline).items():
        if stale := next(_stale_updates(timeline, metric, events, loops), None):
            # A collection's members share one line, and the one that keeps its inputs costs most.
            known = found.get(stale.update.at)
            found[stale.update.at] = stale if not known or stale.keeps_inputs > known.keeps_inputs else known
    yield from found.values()


def forgotten_inner_metrics(timeline: Timeline) -> Iterator[tuple[str, StaleMetric]]:
    """Each with the attribute of the metric that holds it. `Metric.reset` restores the outer one's own states only."""
    uses = _uses(timeline)
    outers = [one for one, events in uses.items() if any(event.action == "reset" for event in events)]
    reported = {stale.made_at for stale in stale_metrics(timeline)}
    for outer in outers:
        for attribute, held in outer.slots.values.items():
            for inner in (one for one in instances_in(held) if one in uses and one not in outers):
                if (found := _never_reset(timeline, inner, uses[inner])) and found.made_at not in reported:
                    reported.add(found.made_at)
                    yield str(attribute), found


def _uses(timeline: Timeline) -> dict[Instance, list[MetricUsed]]:
    """Of the metrics that are not meant to last."""
    uses: defaultdict[Instance, list[MetricUsed]] = defaultdict(list)
    for use in timeline.of(MetricUsed):
        uses[use.metric].append(use)
    return {metric: events for metric, events in uses.items() if not _flag(metric, "_is_lasting")}


def _never_reset(timeline: Timeline, metric: Instance, events: list[MetricUsed]) -> StaleMetric | None:
    update, compute = (next((one for one in events if one.action == name), None) for name in ("update", "compute"))
    keeps_inputs = _flag(metric, "_keeps_inputs").is_plausible
    if not update or not (keeps_inputs or compute) or unfollowed_that_may(timeline, "releases", on=metric):
        return None
    return StaleMetric(update, compute, keeps_inputs, reach(timeline, update))


def _stale_updates(
    timeline: Timeline, metric: Instance, events: list[MetricUsed], loops: StepLoops
) -> Iterator[StaleMetric]:
    for update in (event for event in events if event.action == "update" and event.guard.is_plausible):
        outlived = [loop for loop in loops_around(update) if metric.slots.age < loop.age]
        run = loops.run_around(update)
        if run is None or run not in outlived or not any(map(loops.is_step, outlived)):
            continue
        inside = [event for event in events if event.within(run)]
        if update.guard & any_of(event.guard for event in inside if event.action == "reset"):
            continue
        compute = next((one for one in inside if one.action == "compute" and one.guard & update.guard), None)
        keeps_inputs = bool(_flag(metric, "_keeps_inputs") & update.guard)
        # In one pass over the data, a running score may be what is wanted.
        single_pass = loops.is_step(run) and not any(loop.over_batches for loop in outlived if loop is not run)
        if keeps_inputs or (compute and not single_pass):
            unseen = unfollowed_that_may(timeline, "releases", update.guard, within=run, on=metric)
            doubts = reach(timeline, update) | doubt("may-be-meant", single_pass) | doubt("unfollowed", unseen)
            yield StaleMetric(update, compute, keeps_inputs, doubts)


def _flag(metric: Instance, name: str) -> Condition:
    places = (metric.slots, *(cls.slots for cls in metric.cls.lineage))
    value: Value = next((slots.values[name] for slots in places if name in slots.values), FALSE)
    when = when_equal(value, TRUE)
    return when & ~(~when).possibly() if when.is_opaque else when
