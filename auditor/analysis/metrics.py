"""TorchMetrics objects that keep the batches of one epoch into the next."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from auditor.analysis.choices import when_equal
from auditor.analysis.conditions import Condition, any_of
from auditor.analysis.events import Context
from auditor.analysis.memory_events import MetricUsed, UntracedRelease
from auditor.analysis.step_loops import StepLoops, loops_around
from auditor.analysis.timeline import Timeline
from auditor.analysis.values import FALSE, TRUE, Function, Instance, Value
from auditor.model.finding import Location
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk


@dataclass(frozen=True)
class StaleMetric:
    update: MetricUsed
    # Where its score is read while old batches are still in it.
    compute: MetricUsed | None
    when: Condition
    # Its state is a list that every update lengthens.
    keeps_inputs: bool
    # The loop that it outlives is one pass over the data, in which a running score may be what is wanted.
    single_pass: bool

    @property
    def made_at(self) -> Location | None:
        return getattr(self.update.metric.slots.values.get("_made_at"), "at", None)


def stale_metrics(timeline: Timeline) -> Iterator[StaleMetric]:
    uses: defaultdict[Instance, list[MetricUsed]] = defaultdict(list)
    for use in timeline.of(MetricUsed):
        uses[use.metric].append(use)
    loops = StepLoops(timeline)
    found: dict[Location, StaleMetric] = {}
    for metric, events in uses.items():
        for stale in _stale_updates(timeline, metric, events, loops):
            # A collection's members share one line, and the one that keeps its inputs costs most.
            if stale.update.at not in found or (stale.keeps_inputs and not found[stale.update.at].keeps_inputs):
                found[stale.update.at] = stale
            break
    yield from found.values()


def _stale_updates(
    timeline: Timeline, metric: Instance, events: list[MetricUsed], loops: StepLoops
) -> Iterator[StaleMetric]:
    if _flag(metric, "_is_lasting") or _has_own_reset_protocol(metric):
        return
    for update in (event for event in events if event.action == "update"):
        outlived = [loop for loop in loops_around(update) if metric.slots.age < loop.age]
        run = loops.run_around(update)
        if run is None or run not in outlived or not any(map(loops.is_step, outlived)):
            continue
        single_pass = loops.is_step(run) and not any(loop.over_batches for loop in outlived if loop is not run)
        inside = [event for event in events if event.within(run)]
        resets = any_of(event.guard for event in inside if event.action in ("reset", "log"))
        if resets & update.guard or not update.guard.is_plausible or _may_be_reset_unseen(timeline, update, run):
            continue
        compute = next((one for one in inside if one.action == "compute" and one.guard & update.guard), None)
        keeps_inputs = bool(_flag(metric, "_keeps_inputs") & update.guard)
        if keeps_inputs or (compute and not single_pass):
            yield StaleMetric(update, compute, update.guard, keeps_inputs, single_pass)


def _flag(metric: Instance, name: str) -> Condition:
    places = (metric.slots, *(cls.slots for cls in metric.cls.lineage))
    value: Value = next((slots.values[name] for slots in places if name in slots.values), FALSE)
    when = when_equal(value, TRUE)
    return when & ~(~when).possibly() if when.is_opaque else when


def _has_own_reset_protocol(metric: Instance) -> bool:
    """A subclass of the project's that defines `reset`, or calls it from `compute` or another of its methods."""
    own = [cls.slots.values for cls in metric.cls.lineage if cls.in_project]
    methods = [value.definition for values in own for value in values.values() if isinstance(value, Function)]
    calls_it = any(isinstance(node, ir.Attribute) and node.name == "reset" for node in walk(methods))
    return calls_it or any("reset" in values for values in own)


def _may_be_reset_unseen(timeline: Timeline, update: MetricUsed, run: Context) -> bool:
    """On an object that the scan lost track of, or in a function that it saw no call of."""
    for release in timeline.of(UntracedRelease):
        if release.method == "reset" and release.within(run) and "env" not in release.owner.name.lower():
            return True
    resets = (node for node in walk(timeline.uncalled) if isinstance(node, ir.Attribute) and node.name == "reset")
    return any(last_name(node.value) == update.name or "metric" in last_name(node.value).lower() for node in resets)
