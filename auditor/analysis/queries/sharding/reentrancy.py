"""What re-entrant checkpointing cannot do: run under DDP's search for unused parameters, or on inputs with no graph."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition, any_of
from auditor.analysis.domain.graphs import ancestors, unknowns_in
from auditor.analysis.domain.model_parts import owners_of, parts_of
from auditor.analysis.domain.values import FALSE, Const, Unknown, Value, options
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.reach import reach
from auditor.analysis.queries.sharding.objects import objects_of
from auditor.analysis.timeline.events.config import StrategyChosen
from auditor.analysis.timeline.events.models import CheckpointedRun, CheckpointingAsked, Wrapped, WrapperUsed
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.model.finding import Doubt


class Clash(Struct, frozen=True):
    run: CheckpointedRun
    wrap: Wrapped
    scenario: Scenario
    doubts: set[Doubt]


def clashes_with_ddp(timeline: Timeline) -> Iterator[Clash]:
    static = {use.wrap for use in timeline.of(WrapperUsed) if use.member == "_set_static_graph"}
    for wrap in timeline.of(Wrapped):
        # A framework makes no DDP wrapper if it is told to shard.
        is_chosen = wrap.kind == "prepared" or wrap.wrapper is None
        if not wrap.finds_unused or wrap in static or (is_chosen and timeline.of(StrategyChosen)):
            continue
        parts = set(parts_of(wrap.module))
        for run in timeline.of(CheckpointedRun):
            when = wrap.guard & wrap.finds_unused & run.asked.reentrant & ~run.starved
            inside = any(owner in parts for one in run.owners for owner in owners_of(one))
            scenario = timeline.on_several_ranks(run, when) if when and inside and wrap.precedes(run) else None
            if scenario and not _is_far_fetched(timeline, run, scenario) and _trains_weights(timeline, run):
                # A default of Transformers holds for some releases only.
                is_sure = scenario.is_unavoidable and run.asked.default_of != "transformers"
                doubts = reach(timeline, run, scenario) | doubt("conditional", not is_sure)
                yield Clash(run, wrap, scenario, doubts | doubt("unknown-value", _may_be_off(timeline, run.asked)))
                break


def _may_be_off(timeline: Timeline, asked: CheckpointingAsked) -> bool:
    """It stands under a switch whose value was not traced, as in a copy of a library's model that nothing turns on."""
    innermost = asked.context.nearest("branch", "call")
    if innermost is None or innermost.kind != "branch":
        return False
    unknown = (one for one in objects_of(timeline) if isinstance(one, Unknown) and not one.input)
    switches = (one.tests.get(("bool", None), NEVER) for one in unknown if one.name != "training")
    return any(map(asked.guard.implies, switches))


def _is_far_fetched(timeline: Timeline, run: CheckpointedRun, scenario: Scenario) -> bool:
    """No launcher starts a notebook, and the arguments of a library's trainer are its caller's."""
    in_a_notebook = scenario.hypothetical and run.asked.at.path.endswith(".ipynb")
    return in_a_notebook or (timeline.library and run.asked.by_trainer)


def starved_runs(timeline: Timeline) -> Iterator[tuple[CheckpointedRun, Condition]]:
    """Each with when none of its inputs needs a gradient."""
    for run in timeline.of(CheckpointedRun):
        if when := run.guard & run.asked.reentrant:
            when &= run.starved if run.inputs is None else _without_graph(run.inputs)
            if when.is_plausible and _trains_weights(timeline, run) and timeline.graphs.is_backpropagated(run.output):
                yield run, when


def _trains_weights(timeline: Timeline, run: CheckpointedRun) -> bool:
    before = ancestors(run.inputs or ())
    inside = ancestors([run.output], lambda node: node not in before)
    return any(node.origin and node.tracked & run.guard and node not in before for node in inside)


def _without_graph(inputs: list[Value]) -> Condition:
    """When all are sure to be data, or to be computed from data by frozen layers."""
    known: dict[Unknown, Condition] = {}

    def may_have_graph(node: Unknown) -> Condition:
        if node not in known:
            known[node] = ALWAYS
            known[node] = decide(node).possibly()
        return known[node]

    def decide(node: Unknown) -> Condition:
        if node.slots.values.get("requires_grad", FALSE) != FALSE:
            return ALWAYS
        if node.origin:
            return node.tracked
        if node.role == "batch" or node.input:
            return NEVER
        if not node.sources:
            return NEVER if node.role == "tensor" else ALWAYS
        if node.needs_proof and node.role != "output":
            return node.tracked
        return node.tracked & any_of(may_have_graph(one) for source in node.sources for _, one in unknowns_in(source))

    tensors = [one for value in inputs for _, one in options(value) if not isinstance(one, Const)]
    if not tensors or not all(isinstance(one, Unknown) for one in tensors):
        return NEVER
    return ~any_of(when & may_have_graph(node) for value in inputs for when, node in unknowns_in(value))
