"""What outlives a training step: containers that gain tensors, and values that chain one step's graph to the next."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from auditor.analysis.domain.conditions import Condition, any_of
from auditor.analysis.domain.graphs import ancestors
from auditor.analysis.domain.values import Container, Slots, Unknown, Value, is_tensor, options, sequence
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.memory.emptying import emptyings, is_emptied_by_another_method, when_emptied
from auditor.analysis.queries.memory.evaluation import recorded_evaluations
from auditor.analysis.queries.memory.scalars import holds_only_scalars
from auditor.analysis.queries.reach import reach
from auditor.analysis.queries.step_loops import StepLoops, contexts_inside, loops_around, stands_for_callers
from auditor.analysis.queries.unfollowed import unfollowed_that_may
from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.language import Assigned, Carried, Stored
from auditor.analysis.timeline.events.memory import Concatenated, ModelRun, StoredUnderCounter
from auditor.analysis.timeline.events.models import OptimizerStep
from auditor.analysis.timeline.timeline import Timeline, asked_once
from auditor.model.finding import Doubt, Harm, Location
from auditor.sources.python import ir

MOST_MAKERS = 3


class Accumulation(Struct, frozen=True):
    """A container that gains a tensor on each step."""

    store: Stored
    step_loop: Context
    # It lives through a whole training run, and nothing empties it meanwhile.
    unbounded: bool
    # It is stored under a test whose outcome the scan cannot know, so perhaps on few steps.
    occasional: bool
    # It is emptied at each update of the weights, or every so many steps, so it never holds a whole epoch.
    flushed: Literal["each-update", "sometimes"] | None
    doubts: set[Doubt]

    @property
    def in_helper(self) -> bool:
        return _is_in_a_helper(self.store, self.step_loop)

    @property
    def is_one_item(self) -> bool:
        """Whether the statement stores the tensor itself, where `extend` or `+` would be given a list of them."""
        match self.store.moment.site.node:
            case ir.Call(callee=ir.Attribute(name="append" | "appendleft" | "add")):
                return True
            case ir.Assign(targets=[ir.Subscript()], value=value):
                return self.store.container.kind == "dict" and not isinstance(value, ir.Collection)
        return False


class Chain(Struct, frozen=True):
    """A place whose new value on each step is computed from its old one, graph and all."""

    carried: Carried
    write: Assigned
    when: Condition
    doubts: set[Doubt]

    @property
    def in_helper(self) -> bool:
        return _is_in_a_helper(self.write, self.carried.loop)


@asked_once
def accumulations(timeline: Timeline) -> Iterator[Accumulation]:
    loops = _with_evaluations(timeline)
    stores = [*timeline.of(Stored), *_joins_onto_itself(timeline, loops)]
    # A key that starts again with each epoch overwrites the last epoch's entries.
    overwritten = set()
    for keyed in timeline.of(StoredUnderCounter):
        if any(map(loops.is_step, keyed.counted)):
            stores.append(Stored(keyed.moment, keyed.container, keyed.value))
            if loops.run_around(keyed) not in keyed.counted:
                overwritten.add(stores[-1])
    # A loop's first pass may know a test's outcome that its later passes do not.
    branches: defaultdict[Location, list[Context]] = defaultdict(list)
    for store in stores:
        step_loop = next(filter(loops.is_step, loops_around(store)), None)
        inside = contexts_inside(store, step_loop) if step_loop else []
        branches[store.at] += (context for context in inside if context.kind == "branch")
    for store in stores:
        container = store.container
        outlived = [loop for loop in loops_around(store) if container.age < loop.age]
        step_loop = next(filter(loops.is_step, outlived), None)
        if (
            container.bounded
            or not step_loop
            or not store.guard.is_plausible
            or not timeline.graphs.holds_tensor(store.value)
            or _is_emptied_on_each_pass(timeline, store, step_loop)
        ):
            continue
        run = loops.run_around(store)
        # A function that no job calls may be one short part of a longer run, and its variables end with it.
        is_brief = timeline.library and "." not in container.holder
        is_reset = run is None or store in overwritten or when_emptied(timeline, store, run)
        elsewhere = is_emptied_by_another_method(timeline, container)
        unbounded = run in outlived and not (is_brief or is_reset or (elsewhere and stands_for_callers(run)))
        occasional = bool(branches[store.at])
        limited = container.measured or any(branch.tests_a_limit for branch in branches[store.at])
        if (occasional and limited) or (step_loop.short and step_loop is run):
            continue  # it is filled up to a limit, or for a few steps
        doubts = reach(timeline, store) | doubt("unknown-value", occasional)
        if unbounded:
            unseen = elsewhere or unfollowed_that_may(timeline, "empties", store.guard, within=run, on=container)
            doubts |= doubt("unfollowed", unseen) | doubt("may-be-meant", _collects_one_pass(timeline, store, run))
        yield Accumulation(store, step_loop, unbounded, occasional, _flushed(timeline, store, step_loop, loops), doubts)


def harm_of_growth(timeline: Timeline, kept: Accumulation) -> Harm:
    """A number for each step takes little room. It does harm when each epoch's result is computed from all of them."""
    store = kept.store
    if timeline.graphs.attached(store.value) & store.guard or not holds_only_scalars(timeline, store.value):
        return "real"
    run = StepLoops(timeline).run_around(store)
    calls = (call for call in timeline.calls if run and run in call.context.outwards())
    given = (one for call in calls for one in call.arguments.values())
    return "real" if any(store.container is option for one in given for _, option in options(one)) else "slight"


def _flushed(
    timeline: Timeline, store: Stored, step_loop: Context, loops: StepLoops
) -> Literal["each-update", "sometimes"] | None:
    *_, lifetime = (loop for loop in loops_around(store) if store.container.age < loop.age)
    emptied = when_emptied(timeline, store, step_loop)
    updated = any_of(step.guard for step in timeline.of(OptimizerStep) if step.within(step_loop))
    if loops.is_within_one_update(lifetime) or (updated and updated.implies(emptied)):
        return "each-update"
    return "sometimes" if emptied else None


def _collects_one_pass(timeline: Timeline, store: Stored, run: Context | None) -> bool:
    """Plain results of a run that has no epochs, which may well be wanted at its end."""
    is_one_pass = run is not None and (run.over_batches or stands_for_callers(run))
    return is_one_pass and not timeline.graphs.attached(store.value) & store.guard


def _is_emptied_on_each_pass(timeline: Timeline, store: Stored, loop: Context) -> bool:
    """Under no test, so that it holds one step's tensors at most."""
    inside = (one for one in emptyings(timeline, store.container) if one.within(loop))
    certain = (one for one in inside if all(context.kind != "branch" for context in contexts_inside(one, loop)))
    return any(store.guard.implies(one.guard) for one in certain)


def _with_evaluations(timeline: Timeline) -> StepLoops:
    """A loop that evaluates with autograd on takes steps and builds graphs, even in library code."""
    loops = StepLoops(timeline)
    for found in recorded_evaluations(timeline):
        runs = (run for run in timeline.of(ModelRun) if run.at == found.run.at and run.within(found.scope))
        timeline.graphs.take_as_recorded(weights for run in runs for weights in run.weights)
        # A loop inside one batch, such as a decoder's, ends with that batch.
        if not any(loop.over_batches for loop in loops_around(found.run)):
            loops.take_as_step(found.scope)
    return loops


def _joins_onto_itself(timeline: Timeline, loops: StepLoops) -> Iterator[Stored]:
    """`kept = torch.cat([kept, new])` all through a run, as the store into a list that it amounts to."""
    joins: dict[Value, Concatenated] = {join.result: join for join in timeline.of(Concatenated)}
    for carried in timeline.of(Carried) if joins else ():
        written = [joins.get(write.value) for write in carried.writes]
        if not written or not all(written) or carried.loop is not loops.run_around(carried.writes[0]):
            continue
        old = {one for _, one in options(carried.before)}
        old |= {
            inner for one in old if isinstance(one, Unknown) and one.selects for _, inner in options(one.sources[0])
        }
        parts = written[0].parts if written[0] else ()
        new = [part for part in parts if not any(one in old for _, one in options(part))]
        # With a graph it is a chain as well, and is reported as one.
        if 0 < len(new) < len(parts) and not timeline.graphs.attached(carried.after):
            kept = Container("list", entries=Slots(whole=carried.holder, age=0))
            yield Stored(carried.writes[0].moment, kept, _without_graph(timeline, new, written[0]))


def _without_graph(timeline: Timeline, parts: list[Value], join: Concatenated | None) -> Value:
    """What the joined tensor holds of these. If they had a graph, it was detached after the join."""
    value = sequence("tuple", parts)
    return join.result if join and timeline.graphs.attached(value) else value


def chains(timeline: Timeline) -> Iterator[Chain]:
    loops, graphs = _with_evaluations(timeline), timeline.graphs
    for carried in timeline.of(Carried):
        few_steps = carried.loop.short
        if few_steps or not loops.is_step(carried.loop) or not (attached := graphs.attached(carried.before)):
            continue
        if carried.loop not in loops.training and graphs.is_needed(carried.before):
            continue
        for index, write in enumerate(carried.writes):
            if not graphs.adds_graph(write.value, [carried.before, *(one.value for one in carried.writes[:index])]):
                continue
            if not (chained := graphs.depends_on(write.value, carried.before, computed=True)):
                continue
            when = write.guard & attached & chained
            kept = graphs.depends_on(carried.after, write.value, computed=False)
            if not (when & kept).is_plausible or graphs.is_needed(write.value):
                continue
            # A test that the scan cannot decide may come out otherwise on the next pass.
            dropped = when.possibly() & write.guard & carried.guard & ~kept
            is_reset = bool(dropped) or loops.is_within_one_update(carried.loop)
            # A few steps' graphs without their activations cost nothing.
            if not (is_reset and graphs.is_freed(write.value)):
                doubts = reach(timeline, write, when & kept) | doubt("conditional", is_reset)
                doubts |= doubt("guessed", graphs.is_guessed(write.value, apart_from=carried.before))
                yield Chain(carried, write, when & kept, doubts)


def _is_in_a_helper(event: Event, step_loop: Context) -> bool:
    """Whether the loop reaches it through a call of the project's own, and not just as a framework's hook."""
    return any(
        context.kind == "call" and context.site is not step_loop.site for context in contexts_inside(event, step_loop)
    )


def makers(value: Value) -> list[Location]:
    """The lines that made this tensor, nearest first. A run sees those, not the line that keeps it."""
    places = (node.made_at for node in ancestors([value]) if node.made_at and (is_tensor(node) or node.sources))
    return list(dict.fromkeys(places))[:MOST_MAKERS]
