"""A save of the placeholders that ZeRO-3 leaves in a model."""

from collections.abc import Iterator

from auditor.rule import Evidence, Fault, Finding, Judgement, Link, Recording, Rule, Sighting, Timeline
from auditor.rule.models import empty_saves, reach_as_set_up

from ._confirm import not_seen, strategy_link

_SETTING = "`stage3_gather_16bit_weights_on_model_save`"
_FIXES = {
    "transformers": f"Call `trainer.save_model()` on every rank, with {_SETTING} set.",
    "accelerate": f"Set {_SETTING} (`zero3_save_16bit_model` in Accelerate's config), call "
    "`accelerator.get_state_dict(model)` on every rank, and save what it returns.",
    "deepspeed": f"Call `engine.save_16bit_model(folder)` on every rank, with {_SETTING} set.",
    "lightning": "Call `trainer.save_checkpoint` on every rank, and convert the result with "
    "`convert_zero_checkpoint_to_fp32_state_dict`.",
    "fabric": "Call `fabric.save` on every rank, and convert the result with the `zero_to_fp32.py` beside it.",
}


def check(timeline: Timeline) -> Iterator[Fault]:
    for empty in empty_saves(timeline):
        save, read, strategy = empty.save, empty.read, empty.strategy
        yield Fault(
            at=read.at,
            harm="real",
            doubts=reach_as_set_up(timeline, read, empty.when),
            message="the weights are saved without being gathered, so under ZeRO-3 the file holds empty tensors",
            cost="The save succeeds and the file is tiny. That shows only when it is loaded, after the training.",
            fix=_FIXES[strategy.reader],
            chain=timeline.chain(
                strategy_link(strategy),
                Link(read, "reads the empty placeholders that stand for partitioned weights", traced=True),
                Link(save, "writes them") if not save.at.contains(read.at) else None,
            ),
            conditions=timeline.conditions(empty.when, read),
        )


class StateRead(Sighting, frozen=True):
    """`state_dict()` of a model with ZeRO-3 parameters."""

    tensors: int
    empty: int


def confirm(finding: Finding, recording: Recording) -> Judgement:
    reads = {read.rank: read for read in recording.sightings(StateRead) if read.is_under(finding)}.values()
    if not reads:
        return not_seen(finding, recording, "the model was not partitioned")
    evidence = [
        Evidence(f"Rank {read.rank}: {read.empty} of the model's {read.tensors} parameters were empty.", rank=read.rank)
        for read in reads
    ]
    return Judgement("confirmed" if any(read.empty for read in reads) else "not-reproduced", evidence)


RULE = Rule(
    id="zero3-ungathered-save",
    family="sharding",
    summary="A ZeRO-3 model is saved without gathering its weights",
    explanation="""
        Between its uses, each parameter of a ZeRO-3 model is an empty tensor, and its values are spread over the
        ranks. `state_dict()` and `save_pretrained` take the model as it stands, and so does PEFT's save of an adapter.
    """,
    silent="""
        The engine's checkpoints; `trainer.save_model`; `accelerator.get_state_dict`; a save inside
        `GatheredParameters`, or one that gathers each tensor; a script that saves in another way under ZeRO-3; stages
        0 to 2; a model that is not trained.
    """,
    fix=f"Set {_SETTING}, and save through the framework on every rank.",
    bad="""
        args = TrainingArguments("out", deepspeed={"zero_optimization": {"stage": 3}, "train_batch_size": "auto"})
        trainer = Trainer(AutoModelForCausalLM.from_pretrained("Qwen/Qwen2.5-32B"), args)
        trainer.train()
        if trainer.is_world_process_zero():
            trainer.model.save_pretrained("out/final")
    """,
    good="""
        args = TrainingArguments("out", deepspeed={"zero_optimization": {"stage": 3}, "train_batch_size": "auto"})
        trainer = Trainer(AutoModelForCausalLM.from_pretrained("Qwen/Qwen2.5-32B"), args)
        trainer.train()
        trainer.save_model("out/final")
    """,
    confirmation="""
        A dry run confirms it when this line reads parameters that are empty. It does not reach a save that follows the
        last step.
    """,
    sources=("https://github.com/CarperAI/trlx/pull/429",),
    check=check,
    confirm=confirm,
)
