"""A dry run's verdict on the findings about FSDP's units and gradient checkpointing."""

from collections.abc import Sequence

from auditor.rule import (
    CheckpointedModel,
    Evidence,
    Finding,
    Judgement,
    Link,
    Recording,
    ShardedModel,
    Sighting,
    SourceLine,
    format_bytes,
)
from auditor.rule.models import StrategyChosen

# The subjects of `checkpointing-ineffective`. An option's is its name, and a model in eval mode has none.
BLOCK, NO_INPUT_GRADIENT = "activation_checkpointing block", "re-entrant inputs"


class ReentrantCall(Sighting, frozen=True):
    # Whether any of its inputs does.
    needs_gradient: bool


class FirstStepCheckpoints(Sighting, frozen=True):
    """The calls of any checkpoint function up to the end of the first step."""

    calls: int
    # The words of the command that may be about checkpointing.
    flags: tuple[str, ...]


def strategy_link(strategy: StrategyChosen) -> Link:
    return Link(strategy, strategy.description, strategy.asked_at, first=True)


def confirm_single_unit(finding: Finding, recording: Recording) -> Judgement:
    """For a model that FSDP wraps with no policy."""
    models = [
        (number, model)
        for number, rank in sorted(recording.by_rank.items())
        for model in rank.sharded
        if model.unit_parameters and _set_up_by(finding, model.stack)
    ]
    if not models:
        return not_seen(finding, recording, "no model was wrapped in FSDP")
    sharded = [(number, model) for number, model in models if model.shards > 1]
    if not sharded:
        return Judgement.not_exercised(
            "The model was on one rank or replicated, so nothing was sharded. Try `--devices 2`."
        )
    single = [(number, model) for number, model in sharded if len(model.unit_parameters) == 1]
    evidence = [_units(number, model) for number, model in single or sharded]
    return Judgement("confirmed" if single else "not-reproduced", evidence)


def _units(rank: int, model: ShardedModel) -> Evidence:
    total, largest = sum(model.unit_parameters), max(model.unit_bytes)
    if len(model.unit_parameters) == 1:
        text = (
            f"Rank {rank}: one unit holds all {total:,} parameters of `{model.model}`, so {format_bytes(largest)} are "
            f"gathered at once, against {format_bytes(largest / model.shards)} for the rank's shard."
        )
    else:
        text = (
            f"Rank {rank}: `{model.model}` is split into {len(model.unit_parameters):,} units, and the largest holds "
            f"{max(model.unit_parameters) / total:.0%} of its {total:,} parameters."
        )
    return Evidence(text, rank=rank, bytes=largest)


def confirm_checkpointing(finding: Finding, recording: Recording) -> Judgement:
    if finding.subject is None:
        return confirm_checkpointing_skipped(finding, recording)
    if finding.subject == NO_INPUT_GRADIENT:
        return _confirm_lost_gradients(finding, recording)
    steps = recording.sightings(FirstStepCheckpoints)
    if not steps:
        return Judgement.not_exercised("No optimizer step was taken.")
    if finding.subject != BLOCK and not any(_names(finding.subject, flag) for flag in steps[0].flags):
        return Judgement.not_exercised(f"The command did not pass `{finding.subject}`.")
    evidence = [
        Evidence(f"Rank {step.rank}: the first step made {step.calls} checkpointed calls.", rank=step.rank)
        for step in steps
    ]
    return Judgement("not-reproduced" if any(step.calls for step in steps) else "confirmed", evidence)


def _names(option: str, flag: str) -> bool:
    return flag.partition("=")[0].strip("-").replace("-", "_") == option.strip("-").replace("-", "_")


def _confirm_lost_gradients(finding: Finding, recording: Recording) -> Judgement:
    calls = [call for call in recording.sightings(ReentrantCall) if call.is_under(finding)]
    if not calls:
        return not_seen(finding, recording, "no re-entrant checkpoint was called for training")
    if starved := dict.fromkeys(call.rank for call in calls if not call.needs_gradient):
        text = "a re-entrant checkpoint was called with no input that needs a gradient."
        return Judgement("confirmed", [Evidence(f"Rank {rank}: {text}", rank=rank) for rank in starved])
    return Judgement("not-reproduced", [Evidence("Each re-entrant call had an input that needs a gradient.")])


def confirm_checkpointing_skipped(finding: Finding, recording: Recording) -> Judgement:
    """For gradient checkpointing on layers that stay in eval mode."""
    models = [
        (number, model)
        for number, rank in sorted(recording.by_rank.items())
        for model in rank.checkpointed
        if model.ran and _set_up_by(finding, model.stack)
    ]
    if not models:
        return not_seen(finding, recording, "no checkpointed layer took part in an optimizer step")
    if skipped := [(number, model) for number, model in models if model.in_eval_mode and not model.recomputed]:
        return Judgement("confirmed", [_recomputation(number, model) for number, model in skipped])
    if all(model.recomputed for _, model in models):
        return Judgement("not-reproduced", [_recomputation(number, model) for number, model in models])
    return Judgement.not_exercised("The layers ran in training mode, but no backward pass went through them.")


def _recomputation(rank: int, model: CheckpointedModel) -> Evidence:
    text = f"Rank {rank}: checkpointing is on for {model.layers} `{model.layer_class}` layers"
    if model.recomputed:
        return Evidence(f"{text}, and {model.recomputed} were recomputed during backward.", rank=rank)
    return Evidence(f"{text}; {model.in_eval_mode} ran in eval mode, and no layer was recomputed.", rank=rank)


def _set_up_by(finding: Finding, stack: Sequence[SourceLine]) -> bool:
    # A rank that Lightning spawns has none of the project's frames.
    return not stack or any(finding.covers(at.path, at.line) for at in stack)


def not_seen(finding: Finding, recording: Recording, absence: str) -> Judgement:
    when = "" if recording.completed else " before the run ended"
    return Judgement.nothing_seen(finding, recording, f"This line ran, but {absence}{when}.")
