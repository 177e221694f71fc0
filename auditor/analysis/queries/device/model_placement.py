"""Models that `from_pretrained` does not put on each rank's own GPU."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from auditor.analysis.domain.choices import when_equal
from auditor.analysis.domain.conditions import LOCAL_RANK_ZERO, Condition, any_of
from auditor.analysis.domain.devices import placements, spelled_at
from auditor.analysis.domain.values import NONE, Const, options
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.device.early_use import lands_on_gpu_zero
from auditor.analysis.queries.device.library_code import is_far_fetched, on_ranks_or_near_them
from auditor.analysis.queries.reach import reach
from auditor.analysis.timeline.events.config import DeepSpeedConfigured
from auditor.analysis.timeline.events.launch import Documented, Launched
from auditor.analysis.timeline.events.models import ModelLoaded, Zero3Enabled
from auditor.analysis.timeline.evidence import Link
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.model.finding import Doubt, Location
from auditor.model.launch import Launch
from auditor.sources.launch.words import UNKNOWN

_STRATEGIES = ("auto", "balanced", "balanced_low_0", "sequential")


class MisplacedModel(Struct, frozen=True):
    # `early` is a map to the current device before one is selected. `implied` is that with no map written.
    kind: Literal["zero3", "spread", "fixed", "early", "implied"]
    load: ModelLoaded
    scenario: Scenario
    doubts: set[Doubt]
    # What else takes part: the selection that comes too late, or what turns ZeRO-3 on.
    links: tuple[Link, ...] = ()
    strategy: str = ""
    # The selection to move up, where that mends it.
    cause: Location | None = None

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
        scenario = zero3.precedes(load) and when and timeline.on_several_ranks(load, when)
        if scenario and not _are_alternatives(timeline, scenario.when):
            links = (Link(zero3, "turns ZeRO-3 on"),)
            return MisplacedModel("zero3", load, scenario, reach(timeline, load, scenario), links)
    return None


def _spread(timeline: Timeline, load: ModelLoaded) -> MisplacedModel | None:
    for when, value in options(load.device_map):
        if (
            isinstance(value, Const)
            and value.value in _STRATEGIES
            and (scenario := timeline.on_several_ranks(load, when.surely_on(load.guard)))
            and not is_far_fetched(timeline, load, scenario)
            # A library that drops the map on some paths may do so for ranks.
            and not (timeline.library and when_equal(load.device_map, NONE))
        ):
            doubts = _doubts_about_a_map(timeline, load, scenario)
            return MisplacedModel("spread", load, scenario, doubts, strategy=str(value.value))
    return None


def _fixed(timeline: Timeline, load: ModelLoaded) -> MisplacedModel | None:
    when = placements(load.device_map)["fixed"] & ~LOCAL_RANK_ZERO & ~timeline.sees_one_gpu(load)
    scenario = on_ranks_or_near_them(timeline, load, when)
    if not scenario or (scenario.hypothetical and load.at.path.endswith(".ipynb")):
        return None
    return MisplacedModel("fixed", load, scenario, _doubts_about_a_map(timeline, load, scenario))


def _too_early(timeline: Timeline, load: ModelLoaded) -> MisplacedModel | None:
    early = lands_on_gpu_zero(timeline, load, load.device_map)
    if not early:
        return None
    implied = early.scenario.when.implies(load.implied)
    # Asking for the current device shows that the script expects several.
    asked = early.stale_read is not None and not implied
    if is_far_fetched(timeline, load, early.scenario) and not asked:
        return None
    doubts = early.doubts | doubt("may-be-meant", implied and not early.scenario.firm)
    links = tuple(link for link in early.links if not load.argument("device_map").contains(link.event.at))
    return MisplacedModel("implied" if implied else "early", load, early.scenario, doubts, links, cause=early.cause)


def _doubts_about_a_map(timeline: Timeline, load: ModelLoaded, scenario: Scenario) -> set[Doubt]:
    """A strategy or a fixed GPU is just right for one process, and for a model that only serves."""
    return reach(timeline, load, scenario) | doubt("may-be-meant", not (scenario.firm and timeline.trains))


def _are_alternatives(timeline: Timeline, both: Condition) -> bool:
    """A script may offer QLoRA and ZeRO-3, of which no command asks for both."""
    commands = [*timeline.of(Launched), *timeline.of(Documented)]
    asking = [one for one in commands if one.settles() & both & ~_configured_by_others(timeline, one.launch)]
    if len(asking) < len(commands):
        # It takes certain flags, and a command whose arguments are all unknown does not show them.
        return all({word.text for word in one.launch.arguments} == {UNKNOWN} for one in asking)
    return False


def _configured_by_others(timeline: Timeline, launch: Launch) -> Condition:
    """When DeepSpeed has a config that only other commands give it."""
    uses = timeline.of(DeepSpeedConfigured)
    own = any_of(use.guard for use in uses if use.launch is None or use.launch == launch)
    return any_of(use.guard for use in uses) & ~own


def _is_strategy(load: ModelLoaded) -> Condition:
    return when_equal(load.device_map, *map(Const, _STRATEGIES))
