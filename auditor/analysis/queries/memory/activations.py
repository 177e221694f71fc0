"""How much of a forward pass autograd records."""

from auditor.analysis.domain.values import Unknown
from auditor.analysis.timeline.events.memory import ModelRun
from auditor.analysis.timeline.events.models import LibraryPass
from auditor.analysis.timeline.timeline import Timeline

# What a model that cannot be seen into counts for, beside one of torch's layers.
LAYERS_OF_AN_UNSEEN_MODEL = 16


def is_mostly_unrecorded(timeline: Timeline, run: ModelRun) -> bool:
    """As with heads on a backbone that is frozen or under `no_grad`, or a projection before `generate`."""
    recorded, unrecorded = 0, LAYERS_OF_AN_UNSEEN_MODEL * _generates(timeline, run)
    for weights, output in zip(run.weights, run.outputs, strict=True):
        # A frozen layer is recorded if a trainable one feeds it.
        if output.tracked and (weights.tracked or recorded):
            recorded += _layers_behind(output)
        else:
            unrecorded += _layers_behind(output)
    return recorded < unrecorded


def _layers_behind(output: Unknown) -> int:
    return 1 if output.role == "tensor" else LAYERS_OF_AN_UNSEEN_MODEL


def _generates(timeline: Timeline, run: ModelRun) -> bool:
    around = (context for event in timeline.of(LibraryPass) for context in event.context.outwards())
    return any(context.parent is run.context and context.site == run.moment.site for context in around)
