"""Loading and saving a model that ZeRO-3 partitions."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from auditor.analysis.domain.conditions import Condition, any_of
from auditor.analysis.domain.graphs import ancestors
from auditor.analysis.domain.launch_values import value_in
from auditor.analysis.domain.model_parts import overlap
from auditor.analysis.domain.values import FALSE, MISSING, Instance, Unknown, Value, options, string_of, words_in
from auditor.analysis.queries.sharding.objects import objects_of
from auditor.analysis.queries.step_loops import training_passes
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.config import DeepSpeedConfigured, StrategyChosen
from auditor.analysis.timeline.events.models import (
    ForwardPass,
    ModelLoaded,
    StateTaken,
    WeightsGathered,
    WeightsSaved,
    Zero3Enabled,
)
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks.conventions import ZERO_STAGE_NAME
from auditor.frameworks.sharding import billions_of_parameters
from auditor.model.finding import Harm
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

# One GPU holds a smaller model several times over.
FEWEST_BILLIONS = 1.0
# The whole of a smaller one fits a 24 GB card at 16 bits, and training it usually takes more than the load does.
LARGE_BILLIONS = 12.0


class WholeLoad(Struct, frozen=True):
    load: ModelLoaded
    strategy: StrategyChosen
    when: Condition
    # What would have made it partition, had it come first.
    enabled: Event | None
    # The model's name and its size, where the name tells that.
    name: str | None
    billions: float | None
    # An `HfDeepSpeedConfig` that came in time, and was not kept.
    dropped: Event | None = None

    @property
    def harm(self) -> Harm:
        """A call that comes too late was meant to partition it. Without one, the size must show that it matters."""
        is_large = self.strategy.reader == "deepspeed" and (self.billions or 0) >= LARGE_BILLIONS
        return "real" if self.enabled or self.dropped or is_large else "slight"


class EmptySave(Struct, frozen=True):
    save: WeightsSaved
    # Where the partitioned weights are read: the save itself, or a `state_dict()` before it.
    read: Event
    strategy: StrategyChosen
    when: Condition


def whole_loads(timeline: Timeline) -> Iterator[WholeLoad]:
    """Trained models that every rank loads in full, although they are sharded afterwards."""
    sharding = [
        one for one in timeline.of(StrategyChosen) if one.stage == 3 or (one.kind, one.reader) == ("fsdp1", "lightning")
    ]
    for load in timeline.of(ModelLoaded) if sharding else ():
        if not isinstance(load.model, Instance) or not _first_training_pass(timeline, load.model):
            continue
        enabled = [event for event in timeline.of(Zero3Enabled) if event.guard & load.guard]
        dropped = _dropped_configs(timeline, load, enabled)
        enabled = [event for event in enabled if event not in dropped]
        # Transformers does not partition quantised weights as it loads them, whatever the order.
        plain = any_of(when for when, one in options(load.model.slots.values.get("_quantised", FALSE)) if one == FALSE)
        whole = load.guard & plain & ~any_of(event.guard.possibly() for event in enabled if event.precedes(load))
        candidates = (_whole_load(load, strategy, whole, enabled) for strategy in _of(timeline, load.model, sharding))
        if found := [one for one in candidates if one]:
            yield replace(max(found, key=lambda one: one.billions or 0), dropped=next(iter(dropped), None))


def _of(timeline: Timeline, model: Value, candidates: list[StrategyChosen]) -> list[StrategyChosen]:
    """An engine shards the model that it is given, and then no framework's strategy does."""
    own = {one for one in timeline.of(StrategyChosen) if one.model and overlap(one.model, model)}
    return [one for one in candidates if one in own or not (own or one.model)]


def _dropped_configs(timeline: Timeline, load: ModelLoaded, enabled: list[Zero3Enabled]) -> list[Zero3Enabled]:
    if isinstance(load.model, Instance) and load.model.slots.values.get("_config_held") != FALSE:
        return []
    bare = {use.at for use in timeline.of(DeepSpeedConfigured) if use.reader == "loader"}
    return [event for event in enabled if event.at in bare and event.precedes(load)]


def _whole_load(
    load: ModelLoaded, strategy: StrategyChosen, whole: Condition, enabled: list[Zero3Enabled]
) -> WholeLoad | None:
    when = whole & strategy.guard
    if not when.is_plausible or not isinstance(load.model, Instance):
        return None
    given = value_in(load.model.slots.values.get("_name", MISSING), strategy.launch)
    name = (string_of(given) or words_in(given).strip()) if given else None
    billions = billions_of_parameters(name) if name else None
    if billions is not None and billions < FEWEST_BILLIONS:
        return None
    if strategy.reader in ("lightning", "fabric"):
        in_constructor = any(context.name.endswith(".__init__") for context in load.context.outwards())
        is_late = strategy.reader == "lightning" and billions and in_constructor and not _is_in_a_hook(load)
        return WholeLoad(load, strategy, when, None, name, billions) if is_late else None
    if not load.precedes(strategy) or load.model.slots.values.get("_partitioned", FALSE) != FALSE:
        return None
    late = next((event for event in enabled if load.precedes(event) and event.guard & when), None)
    return WholeLoad(load, strategy, when, late, name, billions) if late or strategy.reader == "deepspeed" else None


def _is_in_a_hook(load: ModelLoaded) -> bool:
    return any(
        context.name.endswith((".configure_model", ".configure_sharded_model")) for context in load.context.outwards()
    )


def empty_saves(timeline: Timeline) -> Iterator[EmptySave]:
    third = [strategy for strategy in timeline.of(StrategyChosen) if strategy.stage == 3]
    for save in timeline.of(WeightsSaved) if third else ():
        for read, model in _reads(timeline, save):
            trained = _first_training_pass(timeline, model)
            if not trained or not trained.precedes(read) or _is_taken_care_of(timeline, save, read, trained):
                continue
            found = (
                EmptySave(save, read, one, one.guard & save.guard & read.guard) for one in _of(timeline, model, third)
            )
            if first := next((one for one in found if one.when.is_plausible), None):
                yield first
                break


def _first_training_pass(timeline: Timeline, model: Value) -> ForwardPass | None:
    return next((one for one in training_passes(timeline) if overlap(one.model, model)), None)


def _reads(timeline: Timeline, save: WeightsSaved) -> Iterator[tuple[Event, Value]]:
    if save.model:
        yield save, save.model
    behind = ancestors([save.state]) if save.state else {}
    yield from ((taken, taken.model) for taken in timeline.of(StateTaken) if taken.state in behind)


def _is_taken_care_of(timeline: Timeline, save: WeightsSaved, read: Event, trained: Event) -> bool:
    """The weights are gathered for it, or the script saves in another way under ZeRO-3."""
    for gather in timeline.of(WeightsGathered):
        by_hand = gather.until is not None and gather.until > read.moment.order
        instead = not gather.guard & read.guard and bool(gather.guard.possibly() & read.guard.possibly())
        if by_hand or instead:
            return True
    return _tests_the_stage(timeline, [save, read], trained.guard)


def _tests_the_stage(timeline: Timeline, saves: list[Event], training: Condition) -> bool:
    """By a flag or a variable that the scan cannot tie to the config."""
    branches = (context.site.node for event in saves for context in event.context.outwards())
    tests = [node.test for node in branches if isinstance(node, ir.If)]
    events = [*saves, *timeline.of(WeightsGathered)]
    departures = {atom for event in events for atom, _ in event.guard.given(training).departures()}
    inputs = (one for one in objects_of(timeline) if isinstance(one, Unknown) and one.input)
    flags = [one.name for one in inputs if any(test.atom in departures for test in one.tests.values())]
    return any(map(ZERO_STAGE_NAME.search, (*map(last_name, walk(tests)), *flags)))
