"""FSDP with nothing to tell it where to split the model."""

from collections.abc import Iterator

from auditor.rule import Fault, Link, Rule, Sharded, Timeline
from auditor.rule.models import configured_single_units, wraps_without_policy

from ._confirm import confirm_single_unit

_COST = (
    "All parameters are gathered at once on every GPU, for the forward and the backward pass. With Adam the peak never "
    "falls below three times the size of the weights, however many GPUs share them."
)


def check(timeline: Timeline) -> Iterator[Fault]:
    yield from _in_code(timeline)
    yield from _in_settings(timeline)


def _in_settings(timeline: Timeline) -> Iterator[Fault]:
    for unit in configured_single_units(timeline):
        wrap, strategy = unit.wrap, unit.strategy
        names = ",".join(unit.blocks or ["YourBlock"])
        yield Fault(
            at=unit.at,
            harm="real",
            doubts=unit.doubts,
            message="FSDP's wrap policy is `NO_WRAP`, by this setting or by default, so the whole model is one unit",
            cost=_COST,
            fix="Add `auto_wrap` to `fsdp`, as in `full_shard auto_wrap`."
            if strategy and strategy.reader == "transformers"
            else "Set `fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP`. A model that is not from Transformers also "
            f"needs `fsdp_transformer_layer_cls_to_wrap: {names}`.",
            chain=timeline.chain(Link(wrap, "the whole model is wrapped as one unit", traced=True) if wrap else None),
            conditions=timeline.conditions(unit.when),
            witnesses=[wrap.at] if wrap else [],
        )


def _in_code(timeline: Timeline) -> Iterator[Fault]:
    for whole in wraps_without_policy(timeline):
        wrap, blocks = whole.wrap, whole.blocks
        at = wrap.asked_at or wrap.at
        yield Fault(
            at=at,
            harm="real",
            doubts=whole.doubts,
            message=_message(wrap),
            cost=_COST,
            fix=_fix(wrap, blocks or []),
            chain=timeline.chain(
                Link(wrap, "no `auto_wrap_policy` is given", at) if wrap.asked_at else None,
                Link(wrap, "the whole model is wrapped as one unit", traced=True),
            ),
            conditions=timeline.conditions(whole.when, wrap),
            witnesses=[wrap.at],
        )


def _message(wrap: Sharded) -> str:
    if wrap.api == "fully_shard":
        return "`fully_shard` is applied to the root only, so the whole model is one unit"
    return "FSDP has no wrap policy, so the whole model is one unit"


def _fix(wrap: Sharded, blocks: list[str]) -> str:
    names = ", ".join(blocks) or "YourBlock"
    if wrap.api == "fully_shard":
        return f"Call `fully_shard` on each repeated block (`{names}`) first, and on the root last."
    if wrap.api == "FSDPStrategy":
        return f"Wrap each repeated block: `FSDPStrategy(auto_wrap_policy={{{names}}})`."
    return f"Wrap each repeated block: pass `auto_wrap_policy=ModuleWrapPolicy({{{names}}})`."


RULE = Rule(
    id="fsdp-no-wrap-policy",
    family="sharding",
    summary="FSDP treats the whole model as one unit",
    explanation="""
        FSDP gathers one unit at a time. With no `auto_wrap_policy` and no block wrapped by hand, the model is a
        single unit: it is sharded at rest, and whole on every GPU during each step.

        With weights of size P on W GPUs and Adam, the peak is about 3P + 3P/W, where a policy brings it down to about
        5P/W. An `activation_checkpointing_policy` makes no units.

        Accelerate calls this `NO_WRAP`, and uses it when its config names no policy. So does the Transformers Trainer
        before 5.0, unless `fsdp` has the word `auto_wrap`.
    """,
    silent="""
        Any policy; blocks that are wrapped by hand, also in `configure_model`; a policy that the script or the Trainer
        puts on the plugin or in `FSDP_AUTO_WRAP_POLICY`; `NO_SHARD`; a model with no repeated block; one submodule
        of a model that cannot be seen into. A small model is reported too, since dry runs use scaled-down ones.
    """,
    fix="Pass an `auto_wrap_policy` that names the model's repeated block.",
    bad="""
        model = FullyShardedDataParallel(nn.Transformer())
    """,
    good="""
        policy = ModuleWrapPolicy({nn.TransformerEncoderLayer, nn.TransformerDecoderLayer})
        model = FullyShardedDataParallel(nn.Transformer(), auto_wrap_policy=policy)
    """,
    confirmation="A dry run confirms it when one unit holds all the parameters.",
    sources=("https://github.com/GoogleCloudPlatform/gcs-connector-for-pytorch/pull/175",),
    check=check,
    confirm=confirm_single_unit,
)
