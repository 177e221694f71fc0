"""A model that every rank loads in full, because ZeRO-3 is not on yet."""

from collections.abc import Iterator

from auditor.rule import (
    Evidence,
    Fault,
    Finding,
    Judgement,
    Link,
    Recording,
    Rule,
    Sighting,
    Timeline,
    doubt,
    format_bytes,
)
from auditor.rule.models import WholeLoad, reach_as_set_up, whole_loads

from ._confirm import not_seen, strategy_link


def check(timeline: Timeline) -> Iterator[Fault]:
    for whole in whole_loads(timeline):
        load, strategy = whole.load, whole.strategy
        if whole.harm == "slight" and whole.billions is None:
            continue
        message, fix = _wording(whole)
        yield Fault(
            at=load.at,
            harm=whole.harm,
            doubts=reach_as_set_up(timeline, load, whole.when) | doubt("conditional", whole.billions is None),
            cause=strategy.at,
            message=message,
            cost=_cost(whole),
            fix=fix,
            chain=timeline.chain(
                strategy_link(strategy),
                Link(whole.dropped, "nothing keeps this object, so it is freed") if whole.dropped else None,
                Link(load, "loads all the weights", traced=True),
                Link(whole.enabled, "tells Transformers to partition only now", traced=True)
                if whole.enabled
                else Link(strategy, "shards the model only now", traced=True),
            ),
            conditions=timeline.conditions(whole.when, load),
        )


def _wording(whole: WholeLoad) -> tuple[str, str | None]:
    if whole.strategy.reader == "lightning":
        return (
            "the model is loaded in `__init__`, before the strategy can shard it",
            "Load it in `configure_model`.",
        )
    if whole.dropped:
        return (
            "the `HfDeepSpeedConfig` is gone by the time of the load, so every rank loads the whole model",
            "Keep it in a variable that lives until the model is loaded. Transformers holds only a weak reference.",
        )
    if whole.enabled is None:
        return (
            "Transformers is never told of ZeRO-3, so every rank loads the whole model",
            "Build an `HfDeepSpeedConfig` from the DeepSpeed config before the load, and keep it in a variable.",
        )
    return "the model is loaded before ZeRO-3 is turned on, so every rank loads all of it", None


def _cost(whole: WholeLoad) -> str:
    size = f": about {format_bytes(whole.billions * 2e9)} of `{whole.name}` at 16 bits" if whole.billions else ""
    return (
        f"Each rank holds all the weights until training starts{size}. More GPUs do not lower that, and more ranks on "
        "a node raise the host memory that it takes."
    )


class PretrainedLoad(Sighting, frozen=True):
    model: str
    # Of the weights that the rank holds afterwards, and of all.
    held_bytes: int
    whole_bytes: int


class Zero3Started(Sighting, frozen=True):
    """An engine at stage 3 was built."""


def confirm(finding: Finding, recording: Recording) -> Judgement:
    loads = [load for load in recording.sightings(PretrainedLoad) if load.is_under(finding) and load.rank is not None]
    if not loads:
        return not_seen(finding, recording, "no model was loaded")
    evidence = [
        Evidence(
            f"Rank {load.rank}: the load left it with {format_bytes(load.held_bytes)} of the "
            f"{format_bytes(load.whole_bytes)} of `{load.model}`.",
            rank=load.rank,
            bytes=load.held_bytes,
        )
        for load in loads
    ]
    if all(load.held_bytes < load.whole_bytes for load in loads):
        return Judgement("not-reproduced", evidence)
    if recording.sightings(Zero3Started) or any(rank.sharded for rank in recording.by_rank.values()):
        return Judgement("confirmed", evidence)
    return Judgement.not_exercised("The model was loaded in full, but this run did not come to shard it.")


RULE = Rule(
    id="zero3-load-order",
    family="sharding",
    summary="The model is loaded before ZeRO-3 is turned on",
    explanation="""
        `from_pretrained` partitions a model as it loads only if Transformers already knows of ZeRO-3. It learns that
        from `TrainingArguments`, from an `Accelerator`, or from an `HfDeepSpeedConfig` that is still alive.
        A model that is loaded earlier is whole on every rank until the engine starts, and nothing reports it.

        A LightningModule that loads a large model in `__init__`, under ZeRO-3 or FSDP, gets a note. So does a
        model of under 12 billion parameters in a script that calls `deepspeed.initialize` and never tells Transformers.
    """,
    silent="""
        The arguments or the `Accelerator` are built first; `model_init`; `deepspeed.zero.Init`; stages 0 to 2; a
        quantised model, which is never partitioned as it loads; a model that is not trained; one whose name shows that
        it has under a billion parameters.
    """,
    fix="Build the `TrainingArguments`, the `Accelerator` or the `HfDeepSpeedConfig` before the model is loaded.",
    bad="""
        model = AutoModelForCausalLM.from_pretrained("Qwen/Qwen2.5-32B")
        args = TrainingArguments("out", deepspeed={"zero_optimization": {"stage": 3}, "train_batch_size": "auto"})
        Trainer(model, args).train()
    """,
    good="""
        args = TrainingArguments("out", deepspeed={"zero_optimization": {"stage": 3}, "train_batch_size": "auto"})
        model = AutoModelForCausalLM.from_pretrained("Qwen/Qwen2.5-32B")
        Trainer(model, args).train()
    """,
    confirmation="A dry run confirms it when a rank holds all the weights after this load, and sharding starts later.",
    sources=("https://github.com/Roblox/FAI-RL/issues/66", "https://github.com/bigcode-project/starcoder/issues/96"),
    check=check,
    confirm=confirm,
)
