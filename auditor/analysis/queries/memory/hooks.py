"""Hooks that are added again and again to something that lives on, and are never removed."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.values import Instance, Unknown, Value
from auditor.analysis.queries.step_loops import StepLoops, contexts_inside, loops_around
from auditor.analysis.timeline.events.base import Context
from auditor.analysis.timeline.events.language import Unresolved
from auditor.analysis.timeline.events.memory import HookAdded, ModelRun, UntracedRelease
from auditor.analysis.timeline.timeline import Timeline
from auditor.sources.python import ir
from auditor.sources.python.walking import walk

_CALLED_FOR_EACH_BATCH = ("forward", "__call__")


class PiledHook(Struct, frozen=True):
    added: HookAdded
    # The loop that repeats it. Or, in library code, the call of a method that runs for each batch.
    repeated_by: Context
    on_each_step: bool
    # The handle is thrown away at once, so nothing can remove the hook.
    dropped: bool


def piled_hooks(timeline: Timeline) -> Iterator[PiledHook]:
    events = timeline.of(HookAdded)
    if not events:
        return
    loops = StepLoops(timeline)
    removed = {event.at for event in events if event.handle_used}
    for event in events:
        if event.at in removed or not event.guard.is_plausible:
            continue
        repeated_by = _repeating_loop(timeline, event, loops) or _repeating_method(timeline, event)
        if not repeated_by or _may_happen_once(timeline, event, repeated_by) or _edits_hook_tables(event):
            continue
        dropped = timeline.editor(event).is_discarded
        if dropped or not _may_be_removed_unseen(timeline, event):
            removed.add(event.at)
            yield PiledHook(event, repeated_by, repeated_by.kind == "call" or loops.is_step(repeated_by), dropped)


def _repeating_loop(timeline: Timeline, event: HookAdded, loops: StepLoops) -> Context | None:
    """A loop over the layers also repeats the call, so only loops over batches and epochs count."""
    age = _age(event.target)
    for loop in loops_around(event):
        if age < loop.age and not loop.short and (loops.is_step(loop) or loop in loops.training):
            return loop
        is_whole = isinstance(event.target, Instance) and event.target.made_in.nearest("loop") is None
        if age < loop.age and is_whole and _counts(loop) and any(run.within(loop) for run in timeline.of(ModelRun)):
            return loop
    return None


def _counts(loop: Context) -> bool:
    """`while ...` or `for _ in range(...)`, with a counter that picks no layer."""
    match loop.site.node:
        case ir.For(target=ir.Name(name=counter), iterable=ir.Call(callee=ir.Name(name="range")), body=body):
            indices = [node.index for node in walk(body) if isinstance(node, ir.Subscript)]
            return not any(isinstance(node, ir.Name) and node.name == counter for node in walk(indices))
    return isinstance(loop.site.node, ir.While)


def _repeating_method(timeline: Timeline, event: HookAdded) -> Context | None:
    calls = event.context.enclosing("call")
    if not timeline.library or not calls or calls[-1].name.rpartition(".")[2] not in _CALLED_FOR_EACH_BATCH:
        return None
    root = _root(event.target)
    is_the_objects_own = isinstance(root, Instance) and calls[-1] not in root.made_in.outwards()
    return calls[-1] if is_the_objects_own and not event.guard.clauses() and not _returns_early(calls[-1]) else None


def _returns_early(call: Context) -> bool:
    definition = call.site.node
    body = definition.body[:-1] if isinstance(definition, ir.FunctionDef) else []
    return any(isinstance(node, ir.Return) for node in walk(body))


def _root(value: Value) -> Value:
    while isinstance(value, Unknown) and value.owner is not None:
        value = value.owner
    return value


def _age(target: Instance | Unknown) -> int:
    """A part of an unknown object is as old as the object, whenever the scan first read it."""
    root = _root(target)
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
        if any(context.kind == "branch" and not _recurs(context) for context in inside[last_loop + 1 :]):
            return True
    return repeated_by.kind == "call" and not event.guard.possibly().implies(event.guard) and not loops_around(event)


def _recurs(branch: Context) -> bool:
    node = branch.site.node
    return isinstance(node, ir.If) and any(
        isinstance(part, ir.Binary) and part.operator == "%" for part in walk([node.test])
    )


def _edits_hook_tables(event: HookAdded) -> bool:
    tables = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    nodes = walk(function.definition for function in event.functions)
    return any(isinstance(node, ir.Attribute) and node.name in tables for node in nodes)


def _may_be_removed_unseen(timeline: Timeline, event: HookAdded) -> bool:
    """Through a handle that the scan lost track of, or by a caller or a callee that it cannot see."""
    return (
        timeline.library
        or any(release.method == "remove" for release in timeline.of(UntracedRelease))
        or any("hook" in call.name.lower() or "handle" in call.name.lower() for call in timeline.of(Unresolved))
        or any(isinstance(node, ir.Attribute) and node.name == "remove" for node in walk(timeline.uncalled))
    )
