"""What a job does with its models: wrapping, running, optimizing, checkpointing and saving them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from msgspec import field

from auditor.analysis.domain.conditions import NEVER, Condition, work_done
from auditor.analysis.domain.values import Instance, Unknown, Value
from auditor.analysis.timeline.events.base import Event
from auditor.model.finding import Location

# `prepared` is whichever wrapper Accelerate's config asks for, or none.
WrapperKind = Literal["ddp", "apex", "fsdp", "fully_shard", "data-parallel", "prepared"]


class OptimizerBuilt(Event):
    optimizer: Instance
    # Its class, and the package of that class: `AdamW` and `torch`. `project` for the project's own, empty if unknown.
    name: str
    package: str
    # Each model whose parameters it got, with the point at which they were read.
    models: list[tuple[Value, Event]]


class OptimizerRecognised(Event):
    """A call that the scan cannot see into was given these models' parameters, and its result is an optimizer."""

    models: list[tuple[Value, Event]]


class Wrapped(Event):
    kind: WrapperKind
    module: Value
    # None if a trainer keeps the wrapper to itself, or the module is changed in place.
    wrapper: Instance | None
    replaces_parameters: Condition = NEVER
    # DDP searches for unused parameters, and its graph is not static.
    finds_unused: Condition = NEVER
    # Where that was asked for, if not in this call; or whose default it is.
    asked_at: Location | None = None
    default_of: str = ""


class WrapperUsed(Event):
    wrap: Wrapped
    # `forward`, `state_dict`, or an attribute that the wrapper passed on to its module.
    member: str


class PolicySet(Event):
    """The script gave its framework's FSDP plugin a wrap policy, whatever the config says."""


class ForwardPass(Event):
    """A forward pass with autograd on: an outermost one, or that of a wrapped module."""

    model: Value
    # The wrappers that it went through.
    through: tuple[Wrapped, ...]
    output: Value
    # When it began, on the clock that dates values.
    began: int = field(default_factory=work_done)


class CheckpointingAsked(Event):
    """A model was told to checkpoint its layers, in any library's spelling."""

    model: Value
    reentrant: Condition = NEVER
    # The package whose default made it re-entrant.
    default_of: str = ""
    # A trainer made the call, as its arguments told it to.
    by_trainer: bool = False
    # The package whose checkpoint function the project itself calls here.
    api: str = ""


class CheckpointedRun(Event):
    """A forward pass with autograd on, whose activations are left to be recomputed."""

    asked: CheckpointingAsked
    # What is run, and the models that are running it.
    owners: tuple[Value, ...]
    # None where the checkpointed layers are inside a model that cannot be seen into.
    inputs: list[Value] | None
    output: Value
    # For such a model: when its embeddings are frozen by this event, and nothing makes their output need a gradient.
    starved: Condition = NEVER
    frozen_by: Event | None = None


class StateTaken(Event):
    model: Value
    state: Unknown


class WeightsSaved(Event):
    """`model` saves itself, or `state` is written."""

    model: Value | None
    state: Value | None


class WeightsGathered(Event):
    """Partitioned parameters were made whole. `until` is the event count at which a `with` block let them go."""

    until: int | None = None


class ModelLoaded(Event):
    model: Value
    device_map: Value
    # No map was given, and quantised weights go to the current device.
    implied: Condition
    # Where the map was written, for each way of getting one.
    written_at: list[tuple[Condition, Location]]


class Zero3Enabled(Event):
    """From here on Transformers partitions the models that it loads."""


class Sharded(Event):
    api: str
    model: Value
    # When nothing tells it where to split the model, and it does shard.
    without_policy: Condition
    # The strategy object or name that asked for it, if this is a framework's call.
    asked_at: Location | None = None


class EvalModeWanted(Event):
    """A pretrained model, or a part of it, was put in eval mode or run for inference."""

    explicitly: bool


class TrainModeSet(Event):
    # The model's parts at that time.
    parts: Sequence[Value]


class Forward(Event):
    """A forward pass of a model that has gradient checkpointing on."""

    model: Value
    enabled: CheckpointingAsked
    in_eval_mode: Condition
    output: Unknown


class Backward(Event):
    root: Value


class OptimizerStep(Event):
    pass


class LibraryPass(Event):
    """The project has a library run a model without gradients: `generate`, or a trainer's `evaluate` or `predict`."""


class OptionOffered(Event):
    """An input that says that it turns checkpointing on. The event stands where it is defined."""

    value: Unknown
    label: str
