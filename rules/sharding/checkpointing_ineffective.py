"""Gradient checkpointing on a model that is trained in eval mode."""

from collections.abc import Iterator

from auditor.rule import (
    CheckpointingEnabled,
    EvalModeWanted,
    Fault,
    Forward,
    Link,
    ModelLoaded,
    Patch,
    Rule,
    Timeline,
    any_of,
    patch,
)

from ._confirm import confirm_checkpointing_skipped


def check(timeline: Timeline) -> Iterator[Fault]:
    trained = [forward for forward in timeline.of(Forward) if timeline.graphs.is_backpropagated(forward.output)]
    for forward in trained:
        in_train_mode = [one for one in trained if one.enabled is forward.enabled and one.guard & ~one.in_eval_mode]
        effective = any_of(one.guard & ~one.in_eval_mode for one in in_train_mode if forward.precedes(one))
        relapse = any(
            one.precedes(forward) and one.guard & ~one.in_eval_mode & forward.guard & forward.in_eval_mode
            for one in in_train_mode
        )
        when = forward.guard & forward.in_eval_mode & ~effective & timeline.backward_through(forward.output)
        if not when.is_plausible:
            continue
        loads = [load for load in timeline.of(ModelLoaded) if load.model is forward.model]
        yield Fault(
            at=forward.enabled.at,
            # Whoever runs library code may call `train()` first.
            severity="note" if timeline.library else "warning",
            confidence="medium" if timeline.library else "high",
            message="gradient checkpointing stops after an evaluation, because the model is left in eval mode"
            if relapse
            else "gradient checkpointing is skipped, because the model is still in eval mode when it is trained",
            cost="Every layer keeps its activations for the backward pass, as if checkpointing were off. Nothing "
            "reports it, and a job that should fit runs out of memory.",
            chain=timeline.chain(
                *(Link(load, "`from_pretrained` returns the model in eval mode") for load in loads[:1] if not relapse),
                Link(forward.enabled, "takes effect in train mode only"),
                Link(forward, "runs for training while the model is in eval mode", traced=True),
            ),
            fix="Call `.train()` again after each evaluation." if relapse else None,
            conditions=timeline.conditions(when, forward),
            patch=None if relapse else _switch_to_training(timeline, forward, trained),
        )


def _switch_to_training(timeline: Timeline, forward: Forward, trained: list[Forward]) -> Patch | None:
    enabled = forward.enabled
    editor = timeline.editor(enabled)
    wanted = timeline.of(EvalModeWanted)
    undone = any(event.explicitly and enabled.precedes(event) for event in wanted)
    # The same line may also build a reference model, which must stay as it is.
    built_here = {event for event in timeline.of(CheckpointingEnabled) if event.at == enabled.at}
    if undone or not editor.subject or built_here - {one.enabled for one in trained}:
        return None
    # Train mode turns dropout on, for inference too unless Lightning switches it off for its evaluation hooks.
    under_lightning = forward.context.nearest("version") is not None
    safe = not any(event.precedes(forward) or not under_lightning for event in wanted)
    return patch("Put the model in train mode", editor.statement_after(f"{editor.subject}.train()"), safe=safe)


RULE = Rule(
    id="checkpointing-ineffective",
    family="sharding",
    summary="Gradient checkpointing is on but skipped, because the model is in eval mode",
    explanation="""
        `from_pretrained` returns a model in eval mode, and a Transformers layer is checkpointed only in train mode.
        Lightning called `train()` at the start of `fit` up to 2.1, and stopped in 2.2. Fabric, Accelerate, DeepSpeed
        and hand-written loops never call it.

        A PEFT wrapper hides the state: it reports `training=True` while the layers inside it stay in eval mode.
    """,
    silent="""
        `train()` reaches the model after it is built; the Transformers Trainer; Lightning before 2.2; a model built
        from a config; a model in eval mode without checkpointing, such as a frozen encoder.
    """,
    fix="Call `.train()` on the model after it is loaded and wrapped. In Lightning, do so where the model is built.",
    bad="""
        model = AutoModelForCausalLM.from_pretrained("gpt2")
        model.gradient_checkpointing_enable()
        for batch in loader:
            model(**batch).loss.backward()
    """,
    good="""
        model = AutoModelForCausalLM.from_pretrained("gpt2")
        model.gradient_checkpointing_enable()
        model.train()
        for batch in loader:
            model(**batch).loss.backward()
    """,
    confirmation="A dry run confirms it when checkpointing is on and no layer runs again during the backward pass.",
    sources=(
        "https://github.com/Lightning-AI/pytorch-lightning/issues/20299",
        "https://github.com/Lightning-AI/pytorch-lightning/issues/20105",
    ),
    check=check,
    confirm=confirm_checkpointing_skipped,
)
