"""Training passes over a `DistributedSampler` that repeat with the same order."""

import re
from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.values import MISSING, TRUE, Const, Container, Instance, Unknown, Value, built_at, options
from auditor.analysis.queries.process.training_loaders import training_reads
from auditor.analysis.timeline.events.base import Context
from auditor.analysis.timeline.events.data import EpochSet, LoaderBuilt, LoaderPassed, LoaderRead
from auditor.analysis.timeline.events.language import Unresolved
from auditor.analysis.timeline.events.models import Backward
from auditor.analysis.timeline.executed import method_named, nodes_of
from auditor.analysis.timeline.samplers import Nest, is_seeded_by_epoch, nests
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Location
from auditor.sources.python import ir
from auditor.sources.python.walking import walk

# Names under which a framework may call a function that the job itself never mentions.
_HOOK = re.compile(r"(on|before|after|pre|post)_|.*epoch_(start|begin|end)")


class RepeatedOrder(Struct, frozen=True):
    event: LoaderPassed
    made_at: Location | None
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
    reported: set[Location | Instance] = set()
    for read in training_reads(timeline):
        for event in read.passes:
            sampler = event.shuffled_by
            if sampler and sampler not in reported and (order := _repeats(timeline, read, event, sampler)):
                reported.add(sampler)
                yield order


def _of_a_lost_loader(timeline: Timeline) -> Iterator[RepeatedOrder]:
    """The first loader that a job builds has such a sampler, and its own loop trains on batches of unknown origin."""
    built = next(iter(timeline.of(LoaderBuilt)), None)
    if (
        not built
        or timeline.library
        or built.handed_over
        or any(each.built is built for each in timeline.of(LoaderRead))
    ):
        return
    samplers = [nest[-1] for _, nest in nests(built.sampler) if len(nest) == 1 and is_seeded_by_epoch(nest[-1])]
    sampler = next((each for each in samplers if each.slots.values.get("shuffle") == TRUE), None)
    if not sampler or "set_epoch" in built.code.names or _was_changed(sampler) or _may_be_set_unseen(timeline, built):
        return
    # A library that is given the loader may be a trainer's, which reseeds it.
    if any(re.search("prepare|setup|boost|initiali[sz]e", each.name) for each in timeline.of(Unresolved)):
        return
    for step in timeline.of(Backward) if next(training_reads(timeline), None) is None else ():
        loops = [each for each in step.context.outwards() if each.kind == "loop" and sampler.slots.age < each.age]
        inner = next((each for each in loops[:-1] if each.over_batches), None)
        if inner and inner.parent and isinstance(inner.site.node, ir.For) and step.guard & built.guard:
            moment = step.moment._replace(site=inner.site, context=inner.parent, guard=step.guard & built.guard)
            yield RepeatedOrder(LoaderPassed(moment, sampler, True, True), built_at(sampler), inferred=True)
            return


def _repeats(timeline: Timeline, read: LoaderRead, event: LoaderPassed, sampler: Instance) -> RepeatedOrder | None:
    made_at = built_at(sampler)
    loops = [each for each in event.context.outwards() if each.kind == "loop" and _outlives(sampler, each)]
    if read.built.code.called_at(event.at) == "itertools.cycle" and not loops:
        return RepeatedOrder(event, made_at, replayed=True)
    wrappers = next((nest[:-1] for _, nest in nests(read.built.sampler) if sampler in nest), ())
    if not (loops or _is_restart(event.context) or _is_endless(wrappers)):
        return None
    told = [each for each in timeline.of(EpochSet) if each.sampler is sampler]
    if any(map(_can_advance, told)):
        return None
    if _was_changed(sampler) or _passes_it_on(wrappers) or _may_be_set_unseen(timeline, read.built):
        return None
    remade = bool(loops) and all(loop.age < sampler.slots.age for loop in loops)
    return RepeatedOrder(event, made_at, set_once=told[0] if told else None, remade=remade)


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
    return any(each.kind == "call" and each.name.endswith(".__next__") for each in context.outwards())


def _is_endless(wrappers: Nest) -> bool:
    methods = [method.definition for each in wrappers if (method := method_named(each.cls, "__iter__"))]
    return any(isinstance(node, ir.While) for node in walk(methods))


def _was_changed(sampler: Instance) -> bool:
    """By an assignment, or by a `set_epoch` of the project's own. Either leaves a number that is not constant."""
    for name in ("epoch", "_epoch", "seed"):
        for _, value in options(sampler.slots.values.get(name, MISSING)):
            is_later = isinstance(value, Unknown) and (name != "seed" or value.slots.age > sampler.slots.age)
            if is_later and not getattr(value, "input", None):
                return True
    return False


def _passes_it_on(wrappers: Nest) -> bool:
    nodes = (node for each in wrappers for node in nodes_of(each.cls, without=("set_epoch",)))
    return any(isinstance(node, ir.Attribute) and node.name in ("set_epoch", "epoch") for node in nodes)


def _may_be_set_unseen(timeline: Timeline, built: LoaderBuilt) -> bool:
    """On an object that the scan lost track of, in a call that it did not follow, or in code that it cannot read."""
    names = built.code.names
    callable_ = [
        function
        for function in timeline.uncalled
        if function.name != "set_epoch"
        and (function.name in names or function.name == "<lambda>" or function.decorators or _HOOK.match(function.name))
    ]
    return (
        any(event.sampler is None for event in timeline.of(EpochSet))
        or any("epoch" in event.name.lower() for event in timeline.of(Unresolved))
        or any(isinstance(node, ir.Attribute) and node.name == "set_epoch" for node in walk(callable_))
    )
