"""What the device rules can say of code that no job reaches, or that nothing shows to be run by several ranks."""

import re
from collections.abc import Iterator

from auditor.analysis.conditions import LOCAL_RANK_ZERO, Condition, any_of
from auditor.analysis.configs.uses import DeepSpeedConfigured
from auditor.analysis.device_events import NoSelectionNearby, RanksNearby
from auditor.analysis.devices import placements
from auditor.analysis.events import Context, CudaUsed, DeviceSelected, Event, GroupStarted, MultiProcess
from auditor.analysis.launching import Documented, Launched
from auditor.analysis.timeline import Scenario, Timeline
from auditor.model.finding import Location
from auditor.model.launch import Launch
from auditor.sources.launches import is_documented
from auditor.sources.shell import UNKNOWN

_TESTS = re.compile(r"(^|/)(tests?|testing)/|(^|/)(test_[^/]*|[^/]*_test|conftest)\.py$")


def is_a_test(path: str) -> bool:
    return bool(_TESTS.search(path))


def on_ranks_or_near_them(timeline: Timeline, event: Event, when: Condition) -> Scenario | None:
    """Library code need not mention ranks to be run by them. That is a hypothetical scenario."""
    if timeline.library and is_a_test(outermost_call(event).site.path):
        return None  # the test runner calls it, in one process
    if scenario := timeline.on_several_ranks(event, when):
        return scenario
    for nearby in timeline.of(RanksNearby) if timeline.library else ():
        if (both := when & event.guard & nearby.guard).is_plausible:
            return Scenario(both, nearby, "bare")
    return None


def is_far_fetched(timeline: Timeline, scenario: Scenario) -> bool:
    """A Transformers `Trainer` is one process until someone launches it. Lightning's takes every GPU by itself."""
    may_be_launched = scenario.evidence.launcher == "lightning" or timeline.of(RanksNearby)
    return scenario.hypothetical and (not may_be_launched or scenario.evidence.at.path.endswith(".ipynb"))


def is_never_launched(timeline: Timeline, when: Condition) -> bool:
    """The project starts the script, and no command passes the flags that lead here."""
    commands = [*timeline.of(Launched), *timeline.of(Documented)]
    if not all(command.settles() & when for command in commands):
        # It takes certain flags, and a command whose arguments are all unknown does not show them.
        commands = [one for one in commands if {word.text for word in one.launch.arguments} != {UNKNOWN}]
    return bool(commands) and not any(
        command.settles() & when & ~_configured_by_others(timeline, command.launch) for command in commands
    )


def _configured_by_others(timeline: Timeline, launch: Launch) -> Condition:
    """When DeepSpeed has a config that only other commands give it."""
    uses = timeline.of(DeepSpeedConfigured)
    own = any_of(use.guard for use in uses if use.launch is None or use.launch == launch)
    return any_of(use.guard for use in uses) & ~own


def is_launched_alone(timeline: Timeline, event: Event) -> bool:
    """Every command tells a launcher to start one process, so the fault waits for the day that the job grows."""
    return (
        bool(timeline.launches)
        and not event.context.nearest("process")
        and all(one.launcher != "plain" and one.processes == 1 and not one.wrapped for one in timeline.launches)
    )


def has_ranks_only_on_paper(timeline: Timeline, event: Event) -> bool:
    """Only a document starts several, of a script that knows of none, as a tutorial does before its edits."""
    starting = [launch for launch in timeline.launches if launch.starts_ranks]
    return (
        bool(starting)
        and all(map(is_documented, starting))
        and all(evidence.circumstantial for evidence in timeline.of(MultiProcess))
        and not (timeline.of(GroupStarted) or timeline.selections(event))
    )


def outermost_call(event: Event) -> Context:
    """In library code, only the events of one such call are in a real order."""
    *inner, root = event.context.outwards()
    return inner[-1] if inner else root


def line_in_own_file(timeline: Timeline, event: Event) -> Location | None:
    """The last call in a library's own file on the way to an event in another."""
    own = outermost_call(event).site.path
    if not timeline.library or event.at.path == own:
        return None
    calls = (context.site for context in event.context.outwards() if context.kind == "call")
    return next((site.location for site in calls if site.path == own), None)


def uses_inside_setup(timeline: Timeline) -> Iterator[tuple[CudaUsed, Scenario, DeviceSelected]]:
    """A library function that starts the group and selects the device does not expect its caller to have."""
    setups = {outermost_call(group) for group in timeline.of(GroupStarted)}
    for use in timeline.of(CudaUsed):
        call = outermost_call(use)
        if call not in setups or use.effect != "context" or use.only or use.context.nearest("thread"):
            continue
        selections = [
            one for one in timeline.of(DeviceSelected) if outermost_call(one) is call and one.guard & use.guard
        ]
        # A wrapper that selects the device in passing says nothing of what came before it.
        if selections and use.precedes(selections[0]) and selections[0].device:
            when = placements(use.device)["current"] & selections[0].guard & ~LOCAL_RANK_ZERO
            if scenario := timeline.on_several_ranks(use, when):
                yield use, scenario, selections[0]


def groups_without_selection(timeline: Timeline) -> Iterator[tuple[GroupStarted, Scenario]]:
    """NCCL groups of a library in which no file selects a device."""
    if timeline.of(NoSelectionNearby) and not timeline.of(DeviceSelected):
        for group in timeline.of(GroupStarted):
            if scenario := timeline.on_several_ranks(group, group.nccl):
                yield group, scenario
