"""GPUs that are named by their number in code that every rank runs."""

from collections import defaultdict

from msgspec import Struct

from auditor.analysis.domain.conditions import ALWAYS, LAUNCHED, LOCAL_RANK_ZERO, Condition, any_of
from auditor.analysis.domain.devices import fixed_indices, placements, spelled_at
from auditor.analysis.domain.values import Value
from auditor.analysis.queries.certainty import confidence_of, doubt
from auditor.analysis.queries.device.library_code import on_ranks_or_near_them
from auditor.analysis.queries.reach import reach
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.device import DeviceNamed, DeviceSelected, RankDeclared
from auditor.analysis.timeline.events.ranks import GroupStarted
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.frameworks.conventions import DEVICE_NAME
from auditor.model.finding import CONFIDENCE_ORDER, Doubt, Location
from auditor.sources.python import ir


class FixedUse(Struct, frozen=True):
    event: Event
    scenario: Scenario
    index: object
    # Where the number is written.
    at: Location
    doubts: set[Doubt]


def fixed_gpus(timeline: Timeline) -> list[list[FixedUse]]:
    """Grouped by where the number is written, the surest use first."""
    given = [(event, event.device) for event in timeline.of(DeviceNamed) if not event.only_built]
    by_place: defaultdict[Location, list[FixedUse]] = defaultdict(list)
    named: set[object] = set()
    for event, device in sorted([*timeline.devices_named, *given], key=lambda pair: pair[0].moment.order):
        fixed = placements(device)["fixed"]
        when = fixed and fixed & ~LOCAL_RANK_ZERO & ~timeline.sees_one_gpu(event)
        # With no launcher, GPU 0 is the fallback for a single process.
        when &= ALWAYS if event.context.nearest("process") else LAUNCHED
        if when and (scenario := on_ranks_or_near_them(timeline, event, when)):
            # A library that selects a fixed GPU expects its caller, such as Ray, to show each process only one.
            if timeline.library and isinstance(event, DeviceSelected):
                return []
            named |= fixed_indices(device, scenario.when)
            if use := _judge(timeline, event, device, scenario):
                by_place[use.at].append(use)
    # Several numbers mean a model that is spread over GPUs on purpose.
    return [sorted(uses, key=_certainty) for uses in by_place.values()] if len(named) == 1 else []


def _certainty(use: FixedUse) -> int:
    return CONFIDENCE_ORDER.index(confidence_of(use.doubts))


def _judge(timeline: Timeline, event: Event, device: Value, scenario: Scenario) -> FixedUse | None:
    if not timeline.library and (scenario.hypothetical or not (scenario.firm or timeline.trains)):
        return None
    found = placements(device)
    # The fallback for a missing launcher variable. A spawned process has no launcher, and does fall back.
    is_one_of_several = (found["own"] | found["current"]) & event.guard
    if is_one_of_several and not (event.context.nearest("process") and scenario.is_unavoidable):
        return None
    if timeline.library and (found["unknown"] & event.guard or _lets_callers_choose(timeline, event)):
        return None
    doubts = reach(timeline, event, scenario) | doubt("may-be-meant", _may_suit_one_process(timeline, scenario))
    if not scenario.is_unavoidable:
        # Otherwise this may be the branch for a single process, by a test that the scan cannot tie to the launch.
        in_a_model = any(context.name.endswith(".forward") for context in event.context.outwards())
        if not (in_a_model if timeline.library else scenario.when.implies(_has_its_own_gpu(timeline, event))):
            return None
        doubts |= doubt("unknown-value", not scenario.when.surely_on(scenario.evidence.guard))
    index = min(fixed_indices(device, scenario.when), key=str)
    at = spelled_at(device, scenario.when & found["fixed"]) or event.at
    return FixedUse(event, scenario, index, at, doubts)


def _may_suit_one_process(timeline: Timeline, scenario: Scenario) -> bool:
    """A script that only evaluates, or a sweep that borrows a training function and starts no group for it."""
    has_a_group = timeline.of(GroupStarted) or scenario.evidence.launcher != "torchrun"
    is_launched = any(launch.starts_ranks for launch in timeline.launches)
    return not (timeline.trains or timeline.of(RankDeclared)) or not (is_launched or has_a_group)


def _lets_callers_choose(timeline: Timeline, event: Event) -> bool:
    """With `device=None` in the signature, a fixed GPU is only for the callers that name none."""
    function = timeline.editor(event).function
    defaults = [one.default for one in function.parameters if DEVICE_NAME.search(one.name)] if function else []
    return any(isinstance(default, ir.Constant) and default.value is None for default in defaults)


def _has_its_own_gpu(timeline: Timeline, event: Event) -> Condition:
    """The rank has selected one, on this very path."""
    return any_of(
        selection.guard & placements(selection.device)["own"] if selection.device else selection.guard
        for selection in timeline.selections(event)
    )
