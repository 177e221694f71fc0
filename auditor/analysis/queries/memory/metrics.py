"""TorchMetrics objects that keep the batches of one epoch into the next."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.choices import when_equal
from auditor.analysis.domain.conditions import Condition, any_of
from auditor.analysis.domain.values import FALSE, TRUE, Instance, Value, built_at, options
from auditor.analysis.queries.step_loops import StepLoops, loops_around
from auditor.analysis.timeline.events.base import Context
from auditor.analysis.timeline.events.memory import MetricMade, MetricUsed, UntracedRelease
from auditor.analysis.timeline.timeline import Timeline, asked_once
from auditor.model.finding import Location
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk


class StaleMetric(Struct, frozen=True):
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
        return built_at(self.update.metric)


class InnerMetric(Struct, frozen=True):
    """A metric that another metric holds and feeds. `Metric.reset` restores the outer one's own states only."""

    outer: MetricMade
    inner: Instance
    attribute: str
    made_at: Location
    fed_at: Location
    keeps_inputs: bool
    is_computed: bool


@asked_once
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


def forgotten_inner_metrics(timeline: Timeline) -> Iterator[InnerMetric]:
    """Unless a job's loop shows what becomes of one, the text of the outer class has to."""
    followed = {use.metric for use in timeline.of(MetricUsed) if use.action in ("reset", "log")}
    followed |= {stale.update.metric for stale in stale_metrics(timeline)} if timeline.of(MetricMade) else set()
    places: set[Location] = set()
    for outer in timeline.of(MetricMade):
        for attribute, held in outer.metric.slots.values.items():
            for _, inner in options(held):
                if not isinstance(inner, Instance) or inner in followed or not isinstance(attribute, str):
                    continue
                found = _as_forgotten(timeline, outer, inner, attribute)
                if found and found.made_at not in places:
                    places.add(found.made_at)
                    yield found


def _as_forgotten(timeline: Timeline, outer: MetricMade, inner: Instance, attribute: str) -> InnerMetric | None:
    made_at = built_at(inner)
    if not made_at or _flag(inner, "_is_lasting") or _has_own_reset_protocol(timeline, inner):
        return None
    feeds, is_computed = [], False
    for path, definition in outer.definitions:
        for node in walk([definition]):
            match node:
                case ir.Attribute(name="reset", value=owner) if not _is_the_object_itself(owner):
                    return None
                case ir.Attribute(name="compute", value=ir.Attribute(name=name)) if name == attribute:
                    is_computed = True
                case ir.Call(
                    callee=ir.Attribute(name="update" | "forward", value=ir.Attribute(name=name))
                    | ir.Attribute(name=name, value=ir.Name(name="self"))
                ) if name == attribute:
                    feeds.append(Location(path, *node.span))
    keeps_inputs = _flag(inner, "_keeps_inputs").is_plausible
    resets = (node for node in walk(timeline.uncalled) if isinstance(node, ir.Attribute) and node.name == "reset")
    if not feeds or not (keeps_inputs or is_computed) or any(last_name(one.value) == attribute for one in resets):
        return None
    return InnerMetric(outer, inner, attribute, made_at, feeds[0], keeps_inputs, is_computed)


def _is_the_object_itself(node: ir.Expr) -> bool:
    return last_name(node.callee if isinstance(node, ir.Call) else node) in ("self", "super")


def _stale_updates(
    timeline: Timeline, metric: Instance, events: list[MetricUsed], loops: StepLoops
) -> Iterator[StaleMetric]:
    if _flag(metric, "_is_lasting") or _has_own_reset_protocol(timeline, metric):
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


def _has_own_reset_protocol(timeline: Timeline, metric: Instance) -> bool:
    """A subclass of the project's that defines `reset`, or calls it from `compute` or another of its methods."""
    classes = [node for made in timeline.of(MetricMade) if made.metric is metric for _, node in made.definitions]
    return any(isinstance(node, ir.Attribute | ir.FunctionDef) and node.name == "reset" for node in walk(classes))


def _may_be_reset_unseen(timeline: Timeline, update: MetricUsed, run: Context) -> bool:
    """On an object that the scan lost track of, or in a function that it saw no call of."""
    for release in timeline.of(UntracedRelease):
        if release.method == "reset" and release.within(run) and "env" not in release.owner.name.lower():
            return True
    resets = (node for node in walk(timeline.uncalled) if isinstance(node, ir.Attribute) and node.name == "reset")
    return any(last_name(node.value) == update.name or "metric" in last_name(node.value).lower() for node in resets)
