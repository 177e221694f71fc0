"""Training passes that go round the DDP wrapper of their model."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.conditions import any_of
from auditor.analysis.domain.graphs import ancestors, graph_of, unknowns_in
from auditor.analysis.domain.model_parts import overlap, owners_of, parts_of
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import Instance, Unknown, Value
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.reach import reach
from auditor.analysis.queries.unfollowed import unfollowed_that_may
from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.config import StrategyChosen
from auditor.analysis.timeline.events.models import Backward, ForwardPass, OptimizerStep, Wrapped, WrapperUsed
from auditor.analysis.timeline.events.ranks import CollectiveCalled
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.model.finding import Doubt
from auditor.sources.python import ir
from auditor.sources.python.walking import walk


class Bypass(Struct, frozen=True):
    wrap: Wrapped
    # The call that enters the model, which for a method of the model comes before its first layer.
    entry: Event
    backward: Backward
    scenario: Scenario
    doubts: set[Doubt]


def bypasses(timeline: Timeline) -> Iterator[Bypass]:
    # Accelerate makes no DDP wrapper if it is told to shard.
    kinds = ("ddp",) if timeline.of(StrategyChosen) else ("ddp", "prepared")
    for wrap in timeline.of(Wrapped):
        if wrap.kind in kinds and wrap.wrapper and (found := _first_bypass(timeline, wrap)):
            yield found


def _first_bypass(timeline: Timeline, wrap: Wrapped) -> Bypass | None:
    parts: set[Value] = set(parts_of(wrap.module))
    passes = [
        one
        for one in timeline.of(ForwardPass)
        if wrap.precedes(one) and any(owner in parts for owner in owners_of(one.model))
    ]
    # One pass through a wrapper arms the reduction for the whole backward pass.
    direct = {one.at for one in passes if not one.through} if wrap.kind == "prepared" else set()
    # Where one call may get either, the script has tested for DDP in a way that the scan cannot decide.
    armed = (one.guard if one.at in direct else one.guard.possibly() for one in passes if one.through)
    # A trainer that is given the bare model makes a wrapper of its own.
    rewrapped = (
        other.guard.possibly()
        for other in timeline.of(Wrapped)
        if other.kind == "ddp" and not other.wrapper and wrap.precedes(other) and overlap(other.module, wrap.module)
    )
    when = wrap.guard & ~any_of(armed) & ~any_of(rewrapped)
    # Real DDP lacks the attributes of its module, so code that asks it for them is not meant for DDP.
    passed_on = {use.member for use in timeline.of(WrapperUsed) if use.wrap is wrap} - {"forward"}
    for one in passes if when else ():
        entry = _entry(one, parts)
        if one.through or _names_called(entry.moment.site) & passed_on:
            continue
        backward = _backward_through(timeline, one)
        scenario = backward and timeline.on_several_ranks(one, when & backward.guard)
        if backward and scenario and _has_weights_to_train(one) and not _reduces_by_hand(timeline, backward):
            # It may reduce the gradients by hand.
            step = backward.context.nearest("loop")
            unseen = step and unfollowed_that_may(timeline, "collective", scenario.when, within=step)
            doubts = reach(timeline, one, scenario) | doubt("unfollowed", any(map(backward.precedes, unseen or ())))
            return Bypass(wrap, entry, backward, scenario, doubts)
    return None


def _entry(run: ForwardPass, parts: set[Value]) -> Event:
    classes = {cls.name for part in parts if isinstance(part, Instance) for cls in part.cls.lineage}
    outermost: Context | None = None
    for context in run.context.outwards():
        if context.kind == "loop" and context.over_batches:
            break
        if context.kind == "call" and context.name.partition(".")[0] in classes:
            outermost = context
    if outermost is None or outermost.parent is None or not isinstance(outermost.site.node, ir.Call):
        return run
    return Event(run.moment._replace(site=outermost.site, context=outermost.parent))


def _names_called(site: Site) -> set[str]:
    callee = [site.node.callee] if isinstance(site.node, ir.Call) else []
    return {node.name for node in walk(callee) if isinstance(node, ir.Attribute)}


def _backward_through(timeline: Timeline, run: ForwardPass) -> Backward | None:
    outputs = {node for _, node in unknowns_in(run.output)}
    later = filter(run.precedes, timeline.of(Backward))
    return next((backward for backward in later if not outputs.isdisjoint(graph_of([backward.root]))), None)


def _has_weights_to_train(run: ForwardPass) -> bool:
    """A frozen model may carry gradients back to another one, and a method of the model may use no weights at all."""
    behind = ancestors([run.output], lambda node: node.slots.age >= run.began)
    own = [node for node in behind if node.slots.age >= run.began]
    weights = [node for node in own if node.origin]
    return any(node.tracked & run.guard for node in weights) if weights else any(node.needs_proof for node in own)


def _reduces_by_hand(timeline: Timeline, backward: Backward) -> bool:
    """A collective before the step that runs for each parameter, or is given gradients."""
    step = next((step for step in timeline.of(OptimizerStep) if backward.precedes(step)), None)
    loop = backward.context.nearest("loop")
    for call in timeline.of(CollectiveCalled):
        if backward.precedes(call) and (step is None or call.precedes(step)) and call.operation != "barrier":
            inner = call.context.nearest("loop")
            in_its_own_loop = inner and inner is not loop and inner.order > backward.moment.order
            if in_its_own_loop or _is_given_gradients(timeline, call):
                return True
    return False


def _is_given_gradients(timeline: Timeline, collective: CollectiveCalled) -> bool:
    calls = timeline.calls_at(collective.moment.site.node)
    behind = ancestors(given for call in calls for given in call.arguments.values())
    return any(isinstance(owner, Unknown) and owner.name == "grad" for one in behind for owner in owners_of(one))
