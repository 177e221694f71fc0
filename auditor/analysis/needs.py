"""Whether a call that gathers a sharded model does so in this job."""

from typing import NamedTuple

from auditor.analysis.conditions import Condition
from auditor.analysis.events import Sharded
from auditor.analysis.rank_events import HANDED_OVER, MayBeCollective
from auditor.analysis.strategies import Strategy, strategies
from auditor.analysis.structure import parts_of
from auditor.analysis.timeline import Timeline
from auditor.analysis.values import Instance, Value
from auditor.model.finding import Related


class Needed(NamedTuple):
    when: Condition
    because: Related


def needs_every_rank(call: MayBeCollective, timeline: Timeline) -> Needed | None:
    for event in timeline.of(Sharded):
        if event.precedes(call) and event.guard & call.guard and _wrapper_gathers(call, event):
            return Needed(event.guard, Related.at(event.asked_at or event.at, "shards the model over the ranks"))
    for strategy in strategies(timeline):
        if strategy.event.precedes(call) and strategy.when & call.guard and _strategy_gathers(call, strategy):
            return Needed(strategy.when, strategy.asked_at)
    return None


def _wrapper_gathers(call: MayBeCollective, event: Sharded) -> bool:
    if call.model is None:
        return call.need != "fsdp1"
    # `fully_shard` leaves a state dict of shards, which takes no communication.
    if call.need == "fsdp1 model" and event.api == "fully_shard":
        return False
    return bool(set(parts_of(event.model)[:1]) & set(parts_of(call.model)))


def _strategy_gathers(call: MayBeCollective, strategy: Strategy) -> bool:
    shards_weights = strategy.kind != "zero" or strategy.stage == 3
    match call.need:
        case "deepspeed or fsdp":
            return True
        case "zero3 or fsdp":
            return shards_weights
        case "fsdp1":
            return strategy.kind == "fsdp1"
        case "sharded model":
            return shards_weights and _is_handed_over(call.model)
    return strategy.kind == "fsdp1" and _is_handed_over(call.model)


def _is_handed_over(model: Value | None) -> bool:
    """Whether it is the model that the framework trains, and not a frozen or spare one beside it."""
    if isinstance(model, Instance) and any(cls.name == "Engine" and not cls.in_project for cls in model.cls.lineage):
        return True
    return model is not None and any(HANDED_OVER in part.slots.values for part in parts_of(model)[:2])
