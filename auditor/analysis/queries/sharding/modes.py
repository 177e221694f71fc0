"""Models that are trained in eval mode, in which Transformers skips gradient checkpointing."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.conditions import Condition, any_of
from auditor.analysis.timeline.events.config import TrainerStarted
from auditor.analysis.timeline.events.models import EvalModeWanted, Forward, TrainModeSet
from auditor.analysis.timeline.timeline import Timeline


class SkippedCheckpointing(Struct, frozen=True):
    forward: Forward
    when: Condition
    # It was trained in train mode at first, and an evaluation left it in eval mode.
    relapse: bool


def trained_forwards(timeline: Timeline) -> list[Forward]:
    return [forward for forward in timeline.of(Forward) if timeline.graphs.is_backpropagated(forward.output)]


def skipped_checkpointing(timeline: Timeline) -> Iterator[SkippedCheckpointing]:
    trained = trained_forwards(timeline)
    for forward in trained:
        # The Trainer puts its model in train mode before each step.
        if any(started.precedes(forward) for started in timeline.of(TrainerStarted)):
            continue
        in_train_mode = [one for one in trained if one.enabled is forward.enabled and one.guard & ~one.in_eval_mode]
        effective = any_of(one.guard & ~one.in_eval_mode for one in in_train_mode if forward.precedes(one))
        relapse = any(
            one.precedes(forward) and one.guard & ~one.in_eval_mode & forward.guard & forward.in_eval_mode
            for one in in_train_mode
        )
        when = forward.guard & forward.in_eval_mode & ~effective & timeline.backward_through(forward.output)
        when &= ~back_in_train_mode(timeline, forward)
        if not relapse:
            # A `train()` behind a test that the scan cannot decide, such as one of the epoch, is taken to run.
            when &= ~any_of((one.guard & ~one.in_eval_mode).possibly() for one in in_train_mode if one.at == forward.at)
        if not when.is_plausible or (not relapse and _is_chosen(timeline, forward, in_train_mode, when)):
            continue
        yield SkippedCheckpointing(forward, when, relapse)


def back_in_train_mode(timeline: Timeline, forward: Forward) -> Condition:
    """When `train()` follows the last `eval()`, under a test that the scan cannot tie to it."""
    evaluations = [event for event in timeline.of(EvalModeWanted) if event.explicitly and event.precedes(forward)]
    return any_of(
        event.guard.possibly()
        for event in timeline.of(TrainModeSet)
        if event.precedes(forward) and forward.model in event.parts and all(one.precedes(event) for one in evaluations)
    )


def _is_chosen(timeline: Timeline, forward: Forward, in_train_mode: list[Forward], when: Condition) -> bool:
    """Whether the script calls `eval()` in place of `train()`, as for a flag that asks for it."""
    wanted = (event.guard for event in timeline.of(EvalModeWanted) if event.explicitly and event.precedes(forward))
    asked = any_of(wanted)
    otherwise = any(one.at == forward.at and one.guard & ~one.in_eval_mode & ~asked for one in in_train_mode)
    return otherwise and when.implies(asked) and asked.possibly() is asked
