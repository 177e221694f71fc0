"""FSDP with nothing to tell it where to split the model."""

from collections.abc import Iterator

from auditor.rule import Fault, Link, Rule, Sharded, Timeline, has_no_known_whole, is_part_of, repeated_blocks

from ._confirm import confirm_single_unit


def check(timeline: Timeline) -> Iterator[Fault]:
    wraps = timeline.of(Sharded)
    for wrap in wraps:
        when = wrap.guard & wrap.without_policy
        if not when or any(_is_by_hand(wrap, other) for other in wraps if other.guard & when):
            continue
        blocks = repeated_blocks(wrap.model)
        if blocks == [] or (blocks is None and timeline.library):
            continue
        at = wrap.asked_at or wrap.at
        yield Fault(
            at=at,
            severity="warning",
            confidence="high" if blocks else "medium",
            message=_message(wrap),
            cost="All parameters are gathered at once on every GPU, for the forward and the backward pass. With Adam "
            "the peak never falls below three times the size of the weights, however many GPUs share them.",
            fix=_fix(wrap, blocks or []),
            chain=timeline.chain(
                Link(wrap, "no `auto_wrap_policy` is given", at) if wrap.asked_at else None,
                Link(wrap, "the whole model is wrapped as one unit", traced=True),
            ),
            conditions=timeline.conditions(when, wrap),
            witnesses=[wrap.at],
        )


def _is_by_hand(wrap: Sharded, other: Sharded) -> bool:
    """Whether the two may be the root and a block of one model."""
    if other is wrap:
        return wrap.context.nearest("loop") is not None
    unplaced = other.context.nearest("loop") is not None and has_no_known_whole(other.model)
    return unplaced or is_part_of(other.model, wrap.model) or is_part_of(wrap.model, other.model)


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
    """,
    silent="""
        Any policy; blocks that are wrapped by hand, also in `configure_model`; `NO_SHARD`; a model with no repeated
        block. A small model is reported too, since dry runs use scaled-down ones.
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
