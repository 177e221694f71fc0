"""FSDP that the script, a config file or a framework's arguments leave without a wrap policy."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.model_parts import (
    has_no_known_whole,
    is_model,
    is_part_of,
    owners_of,
    parts_of,
    repeated_blocks,
)
from auditor.analysis.domain.values import Instance, Unknown, Value, instances_in, options
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.reach import reach
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.config import AccelerateConfigured, StrategyChosen
from auditor.analysis.timeline.events.models import PolicySet, Sharded, Wrapped
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Doubt, Location

_POLICY = "fsdp_auto_wrap_policy"


class SingleUnit(Struct, frozen=True):
    at: Location
    when: Condition
    doubts: set[Doubt]
    # Where the model is wrapped, and the framework's choice. A file that no job uses has neither.
    wrap: Event | None = None
    strategy: StrategyChosen | None = None
    blocks: list[str] | None = None


class WholeWrap(Struct, frozen=True):
    wrap: Sharded
    when: Condition
    # The classes that repeat in the model. None if it cannot be seen into.
    blocks: list[str] | None
    doubts: set[Doubt]


def wraps_without_policy(timeline: Timeline) -> Iterator[WholeWrap]:
    wraps = timeline.of(Sharded)
    for wrap in wraps:
        when = wrap.guard & wrap.without_policy
        if not when or any(_is_by_hand(wrap, other) for other in wraps if other.guard & when):
            continue
        if any(_may_have_replaced(wrap, other) for other in wraps):
            continue
        blocks = repeated_blocks(wrap.model)
        if blocks == [] or (blocks is None and (timeline.library or _is_a_submodule(wrap.model))):
            continue
        # `fully_shard` works in place, so whatever built an unknown model may have sharded its blocks.
        is_unknown = wrap.api == "fully_shard" and not any(instances_in(wrap.model))
        yield WholeWrap(wrap, when, blocks, reach(timeline, wrap, when) | doubt("unknown-value", is_unknown))


def _is_a_submodule(module: Value) -> bool:
    """Whether it was taken from a larger model that cannot be seen into."""
    owners = [owner for _, one in options(module) for owner in list(owners_of(one))[1:]]
    return any(isinstance(owner, Unknown) and is_model(owner) for owner in owners)


def _is_by_hand(wrap: Sharded, other: Sharded) -> bool:
    """Whether the two may be the root and a block of one model."""
    if other is wrap:
        return wrap.context.nearest("loop") is not None
    unplaced = other.context.nearest("loop") is not None and has_no_known_whole(other.model)
    return unplaced or is_part_of(other.model, wrap.model) or is_part_of(wrap.model, other.model)


def _may_have_replaced(wrap: Sharded, other: Sharded) -> bool:
    """The same trainer may get a strategy with a policy, and the scan cannot tell that the flags ever avoid it."""
    is_alternative = other.at == wrap.at and other.asked_at != wrap.asked_at and not other.without_policy
    return is_alternative and not wrap.guard.possibly().implies(wrap.guard)


def configured_single_units(timeline: Timeline) -> Iterator[SingleUnit]:
    if bool(timeline.of(Sharded)) or timeline.of(PolicySet):
        return
    wraps = [wrap for wrap in timeline.of(Wrapped) if wrap.kind == "prepared" or not wrap.wrapper]
    for strategy in timeline.of(StrategyChosen):
        policy, written = strategy.setting(_POLICY), {one.name: one.value for one in strategy.settings}
        if policy and str(policy.value).upper() == "NO_WRAP" and not _replicates(written):
            for wrap in wraps:
                blocks, when = repeated_blocks(wrap.module), wrap.guard & strategy.guard
                # The Trainer gives a PEFT model a policy of its own.
                if when.is_plausible and blocks != [] and (wrap.wrapper or not _has_adapter(wrap)):
                    yield SingleUnit(policy.at, when, reach(timeline, wrap, when), wrap, strategy, blocks)
                    break
    for file in timeline.of(AccelerateConfigured):
        written = {setting.keys[-1]: setting.value for setting in file.settings}
        if file.launch is None and written.get("distributed_type") == "FSDP" and not _replicates(written):
            policies = file.settings.known(f"fsdp_config.{_POLICY}")
            # Whichever script uses such a file may wrap its blocks by hand.
            yield from (
                SingleUnit(policy.at, file.guard, {"uncalled"}) for policy in policies if policy.value == "NO_WRAP"
            )


def _replicates(settings: Mapping[str, object]) -> bool:
    chosen = (settings.get(name) for name in ("fsdp_sharding_strategy", "fsdp_reshard_after_forward"))
    return any(str(value).upper() in ("NO_SHARD", "3") for value in chosen)


def _has_adapter(wrap: Wrapped) -> bool:
    models = (part for part in parts_of(wrap.module) if isinstance(part, Instance))
    return bool(wrap.default_of and wrap.finds_unused) or any("Peft" in model.cls.name for model in models)
