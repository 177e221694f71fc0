"""Training passes over a `DistributedSampler` that repeat with the same order."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.values import (
    MISSING,
    TRUE,
    Const,
    Container,
    External,
    Instance,
    Unknown,
    Value,
    built_at,
    options,
)
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.process.training_loaders import training_reads
from auditor.analysis.queries.reach import reach
from auditor.analysis.queries.unfollowed import unfollowed_that_may
from auditor.analysis.timeline.events.base import Context
from auditor.analysis.timeline.events.data import EpochOrder, EpochSet, LoaderBuilt, LoaderPassed, LoaderRead
from auditor.analysis.timeline.events.models import Backward
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Doubt, Location
from auditor.sources.python import ir


class RepeatedOrder(Struct, frozen=True):
    event: LoaderPassed
    made_at: Location | None
    doubts: set[Doubt]
    # The call that tells it the epoch, but only once or always the same.
    set_once: EpochSet | None = None
    # `itertools.cycle` reads the loader once, and then replays what it has stored.
    replayed: bool = False
    # The sampler is made anew for each pass, always with the same seed.
    remade: bool = False
    # The scan lost the loader on its way to this loop, which is the job's training loop.
    inferred: bool = False


def repeated_orders(timeline: Timeline) -> Iterator[RepeatedOrder]:
    if not any(event.shuffled_by for event in timeline.of(LoaderPassed)):
        yield from _of_a_lost_loader(timeline)
        return
    reported: set[Instance] = set()
    for read in training_reads(timeline):
        for event in read.passes:
            sampler = event.shuffled_by
            if sampler and sampler not in reported and (found := _repeats(timeline, event, read.built.orders[sampler])):
                reported.add(sampler)
                yield found


def _of_a_lost_loader(timeline: Timeline) -> Iterator[RepeatedOrder]:
    """The first loader that a job builds has such a sampler, and its own loop trains on batches of unknown origin."""
    built = next(iter(timeline.of(LoaderBuilt)), None)
    if not built or timeline.library or built.handed_over or timeline.of(EpochSet):
        return
    if any(read.built is built for read in timeline.of(LoaderRead)) or any(training_reads(timeline)):
        return
    plain = (order for order in built.orders.values() if not order.wrapped)
    order = next((each for each in plain if each.sampler.slots.values.get("shuffle") == TRUE), None)
    event = _pass_that_trains(timeline, built, order.sampler) if order else None
    if order and event and not _was_changed(order, event):
        yield RepeatedOrder(
            event, built_at(order.sampler), {"conditional", *_doubts(timeline, event, order)}, inferred=True
        )


def _pass_that_trains(timeline: Timeline, built: LoaderBuilt, sampler: Instance) -> LoaderPassed | None:
    for step in timeline.of(Backward):
        loops = [each for each in step.context.enclosing("loop") if sampler.slots.age < each.age]
        inner = next((each for each in loops[:-1] if each.over_batches), None)
        if inner and inner.parent and isinstance(inner.site.node, ir.For) and step.guard & built.guard:
            moment = step.moment._replace(site=inner.site, context=inner.parent, guard=step.guard & built.guard)
            return LoaderPassed(moment, sampler, True)
    return None


def _repeats(timeline: Timeline, event: LoaderPassed, order: EpochOrder) -> RepeatedOrder | None:
    sampler = order.sampler
    loops = [each for each in event.context.enclosing("loop") if _outlives(sampler, each)]
    callees = (call.callee for call in timeline.calls_at(event.moment.site.node))
    if not loops and External("itertools.cycle") in callees:
        return RepeatedOrder(event, built_at(sampler), reach(timeline, event), replayed=True)
    if not (loops or _is_restart(event.context) or order.endless) or _was_changed(order, event):
        return None
    told = [each for each in timeline.of(EpochSet) if each.sampler in (sampler, None)]
    if any(each.sampler is None or _can_advance(each) for each in told):
        return None
    remade = bool(loops) and all(loop.age < sampler.slots.age for loop in loops)
    doubts = _doubts(timeline, event, order)
    return RepeatedOrder(event, built_at(sampler), doubts, set_once=next(iter(told), None), remade=remade)


def _doubts(timeline: Timeline, event: LoaderPassed, order: EpochOrder) -> set[Doubt]:
    unseen = unfollowed_that_may(timeline, "sets-epoch", event.guard, on=order.sampler)
    return reach(timeline, event) | doubt("unfollowed", unseen)


def _outlives(sampler: Instance, loop: Context) -> bool:
    """Whether each turn of the loop has this sampler, or a new one over the same data with the same seed."""
    if sampler.slots.age < loop.age:
        return True
    dataset, seed = (options(sampler.slots.values.get(name, MISSING)) for name in ("dataset", "seed"))
    is_fixed = all(isinstance(one, Const) or getattr(one, "input", None) for _, one in seed)
    return not sampler.cls.in_project and is_fixed and all(_is_older(one, loop) for _, one in dataset)


def _is_older(value: Value, loop: Context) -> bool:
    """An item of a sequence is dated with the sequence, although it may be another in each turn."""
    if isinstance(value, Instance) or (isinstance(value, Unknown) and not (value.owner or value.selects)):
        return value.slots.age < loop.age
    return isinstance(value, Container) and value.age < loop.age


def _can_advance(told: EpochSet) -> bool:
    call = told.moment.site.node
    given = [each.value for each in call.arguments] if isinstance(call, ir.Call) else []
    is_literal = len(given) == 1 and isinstance(given[0], ir.Constant)
    return bool(told.context.nearest("loop") or _is_restart(told.context)) and not is_literal


def _is_restart(context: Context) -> bool:
    """An endless iterator begins its next pass inside `__next__`."""
    return any(each.name.endswith(".__next__") for each in context.enclosing("call"))


def _was_changed(order: EpochOrder, event: LoaderPassed) -> bool:
    """Whether a part of its seed was assigned, or set by a method of the project's own, since the loader was built."""
    held = order.sampler.slots.values
    if any(held.get(name, first) != first for name, first in order.seed.items()):
        return True
    # A loader that is built anew in each epoch finds its sampler changed already.
    loops = event.context.enclosing("loop")
    parts = (one for value in order.seed.values() for _, one in options(value) if isinstance(one, Unknown))
    return bool(loops) and any(not one.input and one.slots.age >= loops[-1].age for one in parts)
