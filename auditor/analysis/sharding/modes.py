"""Whether a model that seems to be in eval mode may have left it."""

from auditor.analysis.conditions import Condition, any_of
from auditor.analysis.events import EvalModeWanted, Forward, TrainModeSet
from auditor.analysis.timeline import Timeline


def back_in_train_mode(timeline: Timeline, forward: Forward) -> Condition:
    """When `train()` follows the last `eval()`, under a test that the scan cannot tie to it."""
    evaluations = [event for event in timeline.of(EvalModeWanted) if event.explicitly and event.precedes(forward)]
    return any_of(
        event.guard.possibly()
        for event in timeline.of(TrainModeSet)
        if event.precedes(forward) and forward.model in event.parts and all(one.precedes(event) for one in evaluations)
    )
