"""Whether a call that gathers a sharded model does so in this job."""

from typing import NamedTuple

from auditor.analysis.domain.conditions import ALWAYS, Condition
from auditor.analysis.domain.model_parts import parts_of
from auditor.analysis.domain.rank_conditions import OTHER_RANK
from auditor.analysis.domain.values import Instance, Value, is_a, options
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.config import StrategyChosen
from auditor.analysis.timeline.events.models import Backward, Sharded, Wrapped
from auditor.analysis.timeline.events.ranks import KEEPS_BUFFERS, CollectiveCalled, MayBeCollective
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Related


class Needed(NamedTuple):
    when: Condition
    because: Related
    # No config or command was seen to shard the model.
    supposed: bool = False


def needs_every_rank(call: MayBeCollective, timeline: Timeline) -> Needed | None:
    for event in timeline.of(Sharded):
        if event.precedes(call) and event.guard & call.guard and _wrapper_gathers(call, event):
            return Needed(event.guard, Related.at(event.asked_at or event.at, "shards the model over the ranks"))
    for strategy in timeline.of(StrategyChosen):
        if strategy.precedes(call) and strategy.guard & call.guard and _strategy_gathers(call, strategy, timeline):
            return Needed(strategy.guard, Related.at(strategy.asked_at, strategy.description))
    if call.meant_for_sharding and not timeline.of(StrategyChosen):
        return Needed(ALWAYS, Related.at(call.meant_for_sharding, "provides for DeepSpeed or FSDP"), supposed=True)
    return _broadcasts_buffers(call, timeline) if call.operation == "forward" else None


def _wrapper_gathers(call: MayBeCollective, event: Sharded) -> bool:
    if call.model is None:
        return call.need != "fsdp1"
    # `fully_shard` leaves a state dict of shards, which takes no communication.
    if call.need == "fsdp1 model" and event.api == "fully_shard":
        return False
    return _holds(call.model, event.model)


def _strategy_gathers(call: MayBeCollective, strategy: StrategyChosen, timeline: Timeline) -> bool:
    shards_weights = strategy.kind != "zero" or strategy.stage == 3
    match call.need:
        case "deepspeed or fsdp":
            return True
        case "zero3 or fsdp":
            return shards_weights
        case "fsdp1":
            return strategy.kind == "fsdp1"
        case "sharded model":
            return shards_weights and _is_handed_over(call, timeline)
    return strategy.kind == "fsdp1" and _is_handed_over(call, timeline)


def _is_handed_over(call: MayBeCollective, timeline: Timeline) -> bool:
    """Whether it is the model that the framework trains, and not a frozen or spare one beside it."""
    if isinstance(call.model, Instance) and is_a(call.model, "Engine"):
        return True
    return any(wrap.precedes(call) and _holds(call.model, wrap.module) for wrap in timeline.of(Wrapped))


def _holds(model: Value | None, module: Value) -> bool:
    parts = parts_of(model) if model else []
    return any(one in parts for _, one in options(module))


def _broadcasts_buffers(call: MayBeCollective, timeline: Timeline) -> Needed | None:
    """DDP does so in the first forward pass after a training one.

    If the others go straight on to their next training pass, its broadcast answers this one, and nothing hangs.
    """
    wrap = next((one for one in timeline.of(Wrapped) if one.wrapper is call.model and one.kind == "ddp"), None)
    if not wrap or not wrap.wrapper or KEEPS_BUFFERS in wrap.wrapper.slots.values:
        return None
    if not any(isinstance(part, Instance) and "BatchNorm" in part.cls.name for part in parts_of(wrap.module)):
        return None
    waits: list[Event] = [*timeline.of(CollectiveCalled), *timeline.of(Backward)]
    later = [event for event in waits if call.precedes(event) and event.guard & wrap.guard & OTHER_RANK]
    following = min(later, key=lambda event: event.moment.order, default=None)
    if isinstance(following, CollectiveCalled) or (following and call.with_gradients):
        return Needed(wrap.guard, Related.at(wrap.at, "makes the forward pass broadcast the batch norm statistics"))
    return None
