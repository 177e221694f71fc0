"""Whose state a job writes to each checkpoint and from which device, and whose it restores."""

from collections.abc import Iterator
from itertools import takewhile

from msgspec import Struct

from auditor.analysis.domain.graphs import ancestors
from auditor.analysis.domain.model_parts import is_model, whole_of
from auditor.analysis.domain.values import (
    TRUE,
    Const,
    Container,
    Device,
    Instance,
    Unknown,
    Value,
    is_a,
    options,
)
from auditor.analysis.timeline.events.device import CheckpointLoaded, CheckpointSaved, StateRestored
from auditor.analysis.timeline.events.language import CallMade
from auditor.analysis.timeline.events.models import StateTaken, WeightsSaved
from auditor.analysis.timeline.timeline import Timeline, asked_once
from auditor.frameworks.checkpoint_files import OFFLOADING_KEYWORDS


class SavedState(Struct, frozen=True):
    save: CheckpointSaved
    keys: set[str]
    # The models and optimizers whose state is in the file.
    owners: set[Value]
    # None if the scan saw no such state go in.
    on_gpu: bool | None


@asked_once
def saved_states(timeline: Timeline) -> Iterator[SavedState]:
    taken = {event.state: event.model for event in timeline.of(StateTaken)} | {
        call.result: owner for call, owner in _method_calls(timeline, "state_dict") if is_optimizer(owner)
    }
    for save in _saves(timeline):
        held: dict[Value, Value] = {state: taken[state] for state in ancestors([save.saved]) if state in taken}
        held |= {whole: whole for _, whole in options(save.saved) if is_model(whole)}
        places = [not _is_on_the_host(timeline, save, state, owner) for state, owner in held.items()]
        dicts = [one for _, one in options(save.saved) if isinstance(one, Container)]
        yield SavedState(
            save,
            {key for one in dicts for key in one.entries.values if isinstance(key, str)},
            {one for owner in held.values() for one in unwrapped(owner)},
            False if save.on_host else any(places) if places else None,
        )


def restores_of(timeline: Timeline, load: CheckpointLoaded) -> list[StateRestored]:
    """Those that get its result. Failing that the next one, if it takes a state that was edited in place."""
    restores = timeline.of(StateRestored)
    if direct := [restore for restore in restores if load.result in ancestors([restore.state])]:
        return direct
    later = [one for one in (*timeline.of(CheckpointLoaded), *restores) if load.precedes(one)]
    following = min(later, key=lambda one: one.moment.order, default=None)
    if not isinstance(following, StateRestored) or not following.guard & load.guard:
        return []
    is_edited = any(taken.state is one for taken in timeline.of(StateTaken) for _, one in options(following.state))
    scope = load.context.nearest("call", "script", "library")
    is_near = scope and following.within(scope) and following.context.nearest("loop") is load.context.nearest("loop")
    return [following] if is_edited and is_near else []


def restored_objects(timeline: Timeline, restores: list[StateRestored]) -> set[Value]:
    sites = {(id(restore.moment.site.node), restore.context) for restore in restores}
    calls = _method_calls(timeline, "load_state_dict")
    owners = [owner for call, owner in calls if (id(call.site.node), call.context) in sites]
    owners += [restore.into for restore in restores if restore.into]
    return {one for owner in owners for one in unwrapped(owner)}


def is_optimizer(value: Value) -> bool:
    return is_a(value, "Optimizer") or (isinstance(value, Unknown) and value.role == "optimizer")


def unwrapped(model: Value, depth: int = 4) -> Iterator[Value]:
    """What it may be, and what DDP or its like holds as `module`."""
    for _, one in options(model):
        yield one
        if isinstance(one, Instance) and depth and "module" in one.slots.values:
            yield from unwrapped(one.slots.values["module"], depth - 1)
        elif isinstance(one, Unknown) and one.name == "module" and one.owner:
            yield from unwrapped(one.owner, 0)


def _saves(timeline: Timeline) -> list[CheckpointSaved]:
    """With those of `Accelerator.save` and `save_pretrained`, whose paths are not recorded."""
    plain = timeline.of(CheckpointSaved)
    places = {save.at for save in plain}
    others = [one for one in timeline.of(WeightsSaved) if one.at not in places]
    return [*plain, *(CheckpointSaved(one.moment, Unknown(), one.state) for one in others if one.state)]


def _is_on_the_host(timeline: Timeline, save: CheckpointSaved, state: Value, owner: Value) -> bool:
    return (
        state
        in ancestors(
            moved for call, moved in _moves(timeline) if _is_to_the_host(call) and not is_model(whole_of(moved))
        )
        or _was_last_moved_to_the_host(timeline, save, set(unwrapped(owner)))
        or (not is_optimizer(owner) and any(_offloading_calls(timeline)))
    )


def _was_last_moved_to_the_host(timeline: Timeline, save: CheckpointSaved, model: set[Value]) -> bool:
    moves = {id(call) for call, moved in _moves(timeline) if not model.isdisjoint(unwrapped(moved))}
    earlier = takewhile(lambda call: call.site.node is not save.moment.site.node, timeline.calls if moves else ())
    made = [call for call in earlier if id(call) in moves and call.guard & save.guard]
    return bool(made) and _is_to_the_host(made[-1]) and save.guard.implies(made[-1].guard)


@asked_once
def _moves(timeline: Timeline) -> Iterator[tuple[CallMade, Value]]:
    for name in ("cpu", "cuda", "to"):
        yield from _method_calls(timeline, name)


def _is_to_the_host(move: CallMade) -> bool:
    is_cpu = any(isinstance(callee, Unknown) and callee.name == "cpu" for _, callee in options(move.callee))
    return is_cpu or move.arguments.get(0, "device") in (Const("cpu"), Device("cpu"))


@asked_once
def _offloading_calls(timeline: Timeline) -> Iterator[CallMade]:
    return (call for call in timeline.calls if TRUE in map(call.arguments.keywords.get, OFFLOADING_KEYWORDS))


def _method_calls(timeline: Timeline, name: str) -> Iterator[tuple[CallMade, Value]]:
    """Those that lead into a library, each with its receiver."""
    for call in timeline.calls:
        for _, callee in options(call.callee):
            if isinstance(callee, Unknown) and callee.name == name and callee.owner:
                yield call, callee.owner
