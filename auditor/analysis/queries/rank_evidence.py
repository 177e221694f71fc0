"""Reasons to doubt that anyone really runs a job as several ranks."""

from auditor.analysis.domain.conditions import Condition, any_of
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.config import DeepSpeedConfigured
from auditor.analysis.timeline.events.device import RanksNearby
from auditor.analysis.timeline.events.launch import Documented, Launched
from auditor.analysis.timeline.events.ranks import GroupStarted, MultiProcess
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.model.launch import Launch
from auditor.sources.launch.finding import is_documented
from auditor.sources.launch.words import UNKNOWN


def is_in_the_main_file(event: Event) -> bool:
    *_, root = event.context.outwards()
    return event.at.path == root.site.path


def is_hearsay(scenario: Scenario, timeline: Timeline) -> bool:
    """All that suggests several ranks is that a helper module, which other scripts share, reads `RANK` or its like."""
    return not scenario.firm and not any(
        not event.circumstantial or is_in_the_main_file(event) for event in timeline.of(MultiProcess)
    )


def only_borrows_ranks(timeline: Timeline) -> bool:
    """The script shares a trainer's helpers. Nothing starts a group for it, or it is run alone and does not train."""
    is_started_alone = all(one.launcher == "plain" and not one.starts_ranks for one in timeline.launches)
    evidence = timeline.of(MultiProcess)
    starts_its_own = any(is_in_the_main_file(one) or one.launcher in ("spawn", "lightning") for one in evidence)
    has_no_group = bool(evidence) and not timeline.library and all(one.circumstantial for one in evidence)
    return (
        is_started_alone and not starts_its_own and (has_no_group or (bool(timeline.launches) and not timeline.trains))
    )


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
