"""Hooks that are added again and again to something that lives on, and are never removed."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.graphs import unknowns_in
from auditor.analysis.domain.model_parts import owners_of, parts_of
from auditor.analysis.domain.values import Instance, Unknown, Value
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.reach import reach
from auditor.analysis.queries.step_loops import StepLoops, contexts_inside, loops_around, recurs
from auditor.analysis.queries.unfollowed import unfollowed_that_may
from auditor.analysis.timeline.events.base import Context
from auditor.analysis.timeline.events.memory import HookAdded, ModelRun
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks.tensors import HOOK_TABLES
from auditor.model.finding import Doubt

_CALLED_FOR_EACH_BATCH = ("forward", "__call__")


class PiledHook(Struct, frozen=True):
    added: HookAdded
    # The loop that repeats it. Or, in library code, the call of a method that runs for each batch.
    repeated_by: Context
    on_each_step: bool
    # The handle is thrown away at once, so nothing can remove the hook.
    dropped: bool
    doubts: set[Doubt]


def piled_hooks(timeline: Timeline) -> Iterator[PiledHook]:
    events = timeline.of(HookAdded)
    if not events:
        return
    loops = StepLoops(timeline)
    settled = {event.at for event in events if event.handle_used}
    for event in events:
        if event.at in settled or not event.guard.is_plausible:
            continue
        repeated_by = _repeating_loop(timeline, event, loops) or _repeating_method(timeline, event)
        if not repeated_by or _may_happen_once(timeline, event, repeated_by) or _edits_hook_tables(timeline, event):
            continue
        dropped = timeline.editor(event).is_discarded
        if timeline.library and not dropped:
            continue  # the handle is its callers' to use
        settled.add(event.at)
        unseen = not dropped and unfollowed_that_may(timeline, "releases", event.guard, on=event.handle)
        on_each_step = repeated_by.kind == "call" or loops.is_step(repeated_by)
        yield PiledHook(event, repeated_by, on_each_step, dropped, reach(timeline, event) | doubt("unfollowed", unseen))


def _repeating_loop(timeline: Timeline, event: HookAdded, loops: StepLoops) -> Context | None:
    """A loop over the layers also repeats the call, so only loops that train or run the model count."""
    age = _age(event.target)
    is_whole = isinstance(event.target, Instance) and event.target.made_in.nearest("loop") is None
    for loop in loops_around(event):
        if age >= loop.age or loop.short:
            continue
        # Where each pass picks another layer, this one is hooked on some passes only.
        runs = (run for run in timeline.of(ModelRun) if run.within(loop) and run.guard.implies(event.guard))
        if loops.is_step(loop) or loop in loops.training or (is_whole and any(runs)):
            return loop
    return None


def _repeating_method(timeline: Timeline, event: HookAdded) -> Context | None:
    calls = event.context.enclosing("call")
    if not timeline.library or not calls or calls[-1].name.rpartition(".")[2] not in _CALLED_FOR_EACH_BATCH:
        return None
    *_, root = owners_of(event.target)
    is_the_objects_own = isinstance(root, Instance) and calls[-1] not in root.made_in.outwards()
    return calls[-1] if is_the_objects_own and not event.guard.departures() else None


def _age(target: Instance | Unknown) -> int:
    """A part of an unknown object is as old as the object, whenever the scan first read it."""
    *_, root = owners_of(target)
    return root.slots.age if isinstance(root, Instance | Unknown) else target.slots.age


def _may_happen_once(timeline: Timeline, event: HookAdded, repeated_by: Context) -> bool:
    """The loop's second pass skips it, or it is under a test such as `step == 0`."""
    same = [other for other in timeline.of(HookAdded) if other.at == event.at and other.within(repeated_by)]
    if event.ran_twice(repeated_by) and not any(repeated_by in other.repeating for other in same):
        return True
    for other in same:
        inside = contexts_inside(other, repeated_by)
        # A test inside a loop over the layers picks among them.
        last_loop = max((index for index, context in enumerate(inside) if context.kind == "loop"), default=-1)
        if any(context.kind == "branch" and not recurs(context) for context in inside[last_loop + 1 :]):
            return True
    return repeated_by.kind == "call" and not event.guard.possibly().implies(event.guard) and not loops_around(event)


def _edits_hook_tables(timeline: Timeline, event: HookAdded) -> bool:
    """Whether the job reaches into the hooks of the model, or of a layer that it got from `modules()` or its like."""
    *_, root = owners_of(event.target)
    listed = (layer for call in timeline.calls for _, layer in unknowns_in(call.result) if layer.role == "model")
    modules: list[Value] = [event.target, *parts_of(root), *listed]
    return any(isinstance(one, Instance | Unknown) and not HOOK_TABLES.isdisjoint(one.slots.values) for one in modules)
