"""Models that `from_pretrained` does not put on each rank's own GPU."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from auditor.analysis.domain.choices import when_equal
from auditor.analysis.domain.conditions import LOCAL_RANK_ZERO, Condition
from auditor.analysis.domain.devices import placements, spelled_at
from auditor.analysis.domain.values import NONE, Const, options
from auditor.analysis.queries.device.early_use import lands_on_gpu_zero
from auditor.analysis.queries.device.library_code import on_ranks_or_near_them
from auditor.analysis.queries.rank_evidence import is_far_fetched, is_never_launched
from auditor.analysis.timeline.events.models import ModelLoaded, Zero3Enabled
from auditor.analysis.timeline.evidence import Link
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.model.finding import Location

_STRATEGIES = ("auto", "balanced", "balanced_low_0", "sequential")
_DISTRIBUTION = re.compile(r"distributed|deepspeed|fsdp|ddp", re.IGNORECASE)


class MisplacedModel(Struct, frozen=True):
    # `early` is a map to the current device before one is selected. `implied` is that with no map written.
    kind: Literal["zero3", "spread", "fixed", "early", "implied"]
    load: ModelLoaded
    scenario: Scenario
    doubtful: bool
    # What else takes part: the selection that comes too late, or what turns ZeRO-3 on.
    links: tuple[Link, ...] = ()
    strategy: str = ""

    @property
    def set_at(self) -> Location | None:
        """Where the map is written, if that is not in the call."""
        load, when = self.load, self.scenario.when
        places = [*(place for its, place in load.written_at if its & when), spelled_at(load.device_map, when)]
        return next((place for place in places if place and not load.at.contains(place)), None)

    @property
    def is_only_ever_current(self) -> bool:
        """On no path does the map name a strategy or a fixed GPU."""
        return not _is_strategy(self.load) and not placements(self.load.device_map)["fixed"]


def misplaced_models(timeline: Timeline) -> Iterator[MisplacedModel]:
    """For each load, the worst that is wrong with it."""
    for load in timeline.of(ModelLoaded):
        found = (find(timeline, load) for find in (_under_zero3, _spread, _fixed, _too_early))
        if worst := next((one for one in found if one and _matters(timeline, one)), None):
            yield worst


def _matters(timeline: Timeline, found: MisplacedModel) -> bool:
    """A strategy suits a model that only serves. One fixed GPU suits no caller that has several ranks."""
    scenario = found.scenario
    if timeline.library and placements(found.load.device_map)["fixed"] & scenario.when:
        return True
    return (timeline.trains or scenario.firm) and not (timeline.library and scenario.hypothetical)


def _under_zero3(timeline: Timeline, load: ModelLoaded) -> MisplacedModel | None:
    found = placements(load.device_map)
    mapped = found["own"] | found["fixed"] | found["current"] | found["stale"] | _is_strategy(load)
    for zero3 in timeline.of(Zero3Enabled):
        when = zero3.guard & mapped & ~load.implied & ~when_equal(load.device_map, NONE)
        # A script may offer both, such as QLoRA and ZeRO-3, as alternatives.
        if not zero3.precedes(load) or not when or is_never_launched(timeline, when & load.guard):
            continue
        if scenario := timeline.on_several_ranks(load, when):
            return MisplacedModel("zero3", load, scenario, False, (Link(zero3, "turns ZeRO-3 on"),))
    return None


def _spread(timeline: Timeline, load: ModelLoaded) -> MisplacedModel | None:
    for when, value in options(load.device_map):
        if (
            isinstance(value, Const)
            and value.value in _STRATEGIES
            and (scenario := timeline.on_several_ranks(load, when.surely_on(load.guard)))
            and not is_far_fetched(timeline, scenario)
            and not (timeline.library and _is_dropped_for_ranks(load))
        ):
            # One process that spreads a model over its GPUs is just what the strategies are for.
            doubtful = not (scenario.firm and timeline.trains)
            return MisplacedModel("spread", load, scenario, doubtful, strategy=str(value.value))
    return None


def _fixed(timeline: Timeline, load: ModelLoaded) -> MisplacedModel | None:
    when = placements(load.device_map)["fixed"] & ~LOCAL_RANK_ZERO & ~timeline.sees_one_gpu(load)
    scenario = on_ranks_or_near_them(timeline, load, when)
    if not scenario or (scenario.hypothetical and load.at.path.endswith(".ipynb")):
        return None
    return MisplacedModel("fixed", load, scenario, not (scenario.firm and timeline.trains))


def _too_early(timeline: Timeline, load: ModelLoaded) -> MisplacedModel | None:
    early = lands_on_gpu_zero(timeline, load, load.device_map)
    if not early:
        return None
    implied = early.scenario.when.implies(load.implied)
    # Asking for the current device shows that the script expects several.
    asked = early.stale_read is not None and not implied
    if is_far_fetched(timeline, early.scenario) and not asked:
        return None
    doubtful = early.unsure or (not early.scenario.firm and (implied or early.doubtful) and not asked)
    links = tuple(link for link in early.links[1:] if not load.argument("device_map").contains(link.event.at))
    return MisplacedModel("implied" if implied else "early", load, early.scenario, doubtful, links)


def _is_dropped_for_ranks(load: ModelLoaded) -> bool:
    """The code asks how it is distributed, and the scan cannot see which answers its callers give."""
    dropped = when_equal(load.device_map, NONE)
    if dropped and not dropped.clauses():
        return True  # under a test that the scan cannot name, which may be that very question
    cases = (dropped & when for when, _ in options(load.device_map))
    return any(_DISTRIBUTION.search(clause) for case in cases if case for clause in case.clauses())


def _is_strategy(load: ModelLoaded) -> Condition:
    return when_equal(load.device_map, *map(Const, _STRATEGIES))
