"""What a job does that decides how much memory it keeps: forward passes, hooks, metrics and things that grow."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import field

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.values import Container, Instance, Unknown, Value
from auditor.analysis.timeline.events.base import Context, Event
from auditor.model.finding import Location


class EvalModeSet(Event):
    model: Value


class ModelRun(Event):
    """One call of a model from code that is no part of a model. Its layers add to it as they run."""

    first_layer: Instance | Unknown
    # When autograd records a layer that has trainable weights, and when it does so in eval mode.
    recorded: Condition
    recorded_in_eval_mode: Condition
    # None if the mode was never set, or if the model was loaded in eval mode.
    mode_set: EvalModeSet | None = None
    weights: list[Unknown] = field(default_factory=list)
    outputs: list[Unknown] = field(default_factory=list)


class GradientTaken(Event):
    """`torch.autograd.grad` or one of its relatives, which need the graph as a backward pass does."""

    root: Value


class HookAdded(Event):
    method: str
    target: Instance | Unknown
    # The loops that were on their second pass, and a test of whether a loop around it ever got one.
    repeating: tuple[Context, ...]
    ran_twice: Callable[[Context], bool]
    handle: Instance
    handle_used: bool = False


class MetricUsed(Event):
    metric: Instance
    # `update`, `compute` or `reset`.
    action: str
    # What the line calls it.
    name: str


class Concatenated(Event):
    """`torch.cat` or one of its relatives made a tensor that has all the values of these."""

    result: Unknown
    parts: tuple[Value, ...]


class StoredUnderCounter(Event):
    """A dict that is older than an enclosing loop got an entry whose key counts steps."""

    container: Container
    value: Value
    # The loops in which no two passes have the same key.
    counted: tuple[Context, ...]


class LogitsKept(Event):
    # The class of the model, if that is known.
    model: str | None
    # Where the Trainer is built.
    asked_at: Location
    by_predict: bool
    # When `eval_accumulation_steps` moves them to the host.
    on_host: Condition
