"""Optimizers that hold parameters which FSDP has since replaced."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.conditions import Condition, any_of
from auditor.analysis.domain.model_parts import overlap
from auditor.analysis.domain.values import Value, options
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.config import StrategyChosen
from auditor.analysis.timeline.events.models import OptimizerBuilt, OptimizerRecognised, Wrapped
from auditor.analysis.timeline.timeline import Timeline


class StaleOptimizer(Struct, frozen=True):
    built: Event
    # Where the parameters were read, which may be before the optimizer is built.
    taken: Event
    wrap: Wrapped
    when: Condition
    # For a model that Accelerate wraps: the setting that makes it FSDP.
    strategy: StrategyChosen | None


def stale_optimizers(timeline: Timeline) -> Iterator[StaleOptimizer]:
    replacements = list(_replacements(timeline))
    for built in _optimizers(timeline):
        stale = (
            StaleOptimizer(built, taken, wrap, when, strategy)
            for wrap, replaces, strategy in reversed(replacements)
            for model, taken in built.models
            if not wrap.precedes(taken)
            and (both := built.guard & taken.guard & replaces)
            and (when := both & _when_same(model, wrap.module) & ~_rebuilt(timeline, wrap)).is_plausible
        )
        if first := next(stale, None):
            yield first


def _optimizers(timeline: Timeline) -> list[OptimizerBuilt | OptimizerRecognised]:
    return [*timeline.of(OptimizerBuilt), *timeline.of(OptimizerRecognised)]


def _replacements(timeline: Timeline) -> Iterator[tuple[Wrapped, Condition, StrategyChosen | None]]:
    # Up to 0.24 `prepare` built the optimizer anew.
    flattening = [
        strategy
        for strategy in timeline.of(StrategyChosen)
        if (strategy.kind, strategy.reader) == ("fsdp1", "accelerate")
        and (setting := strategy.setting("fsdp_use_orig_params"))
        and setting.is_off
        and timeline.at_least("accelerate", "0.25")
    ]
    for wrap in timeline.of(Wrapped):
        if wrap.kind == "prepared":
            yield from ((wrap, wrap.guard & strategy.guard, strategy) for strategy in flattening)
        elif when := wrap.guard & wrap.replaces_parameters:
            yield wrap, when, None


def _when_same(model: Value, wrapped: Value) -> Condition:
    return any_of(when for when, module in options(wrapped) if overlap(model, module))


def _rebuilt(timeline: Timeline, wrap: Wrapped) -> Condition:
    """When another optimizer gets the new parameters."""
    return any_of(
        built.guard.possibly()
        for built in _optimizers(timeline)
        if any(wrap.precedes(taken) and overlap(model, wrap.module) for model, taken in built.models)
        or (wrap.precedes(built) and not built.models)
    )
