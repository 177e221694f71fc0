"""Whether a launch of the job gets to an event: one of the project's commands, or the script as it is by default."""

from collections.abc import Iterable
from itertools import takewhile

from auditor.analysis.domain.conditions import ALWAYS, Condition, any_of
from auditor.analysis.domain.values import string_of
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.config import UnreadConfigMerged
from auditor.analysis.timeline.events.device import MaskSet
from auditor.analysis.timeline.events.launch import Documented, Launched
from auditor.analysis.timeline.events.models import Backward, OptimizerStep
from auditor.analysis.timeline.events.ranks import GroupStarted, MultiProcess
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.model.finding import Doubt
from auditor.sources.launch.finding import is_documented
from auditor.sources.launch.launchers import count_of_gpus


def reach(timeline: Timeline, event: Event, how: Scenario | Condition = ALWAYS) -> set[Doubt]:
    """The doubts that a launch gets to the event: under a condition, or as several ranks in a scenario."""
    doubts = doubt("guessed", event.context.nearest("guess"))
    if timeline.library:
        trains = _is_a_whole_job(timeline, event) if isinstance(how, Scenario) else _is_training_code(timeline, event)
        return doubts | {"caller-implied" if trains else "uncalled"}
    when = how.when if isinstance(how, Scenario) else how & event.guard
    doubts |= doubt("unknown-value", _is_up_to_an_unread_config(timeline, when))
    if not isinstance(how, Scenario):
        return doubts | doubt("not-launched", _is_a_side_path(timeline, when, ALWAYS, _commands(timeline)))
    if _runs_alone(timeline, event, how):
        return doubts | {"one-process"}
    # What only a command of one process asks for is not reached by those that start ranks.
    commands = [one for one in _commands(timeline) if one.launch.starts_ranks] or _commands(timeline)
    doubts |= doubt("not-launched", _is_a_side_path(timeline, when, how.evidence.guard, commands))
    return doubts | doubt("ranks-implied", not how.firm)


def _is_training_code(timeline: Timeline, event: Event) -> bool:
    """A trainer's loop calls it, or it trains a model itself. Such code is no helper, though the scan found no job."""
    outside = takewhile(lambda one: one.kind not in ("call", "import"), reversed(list(event.context.outwards())))
    if any(context.kind == "loop" for context in outside):
        return True
    return _shares_its_caller(event, timeline.of(Backward))


def _is_a_whole_job(timeline: Timeline, event: Event) -> bool:
    """One uncalled function starts the ranks' group and trains, so it lacks only a way in that the scan knows."""
    return _shares_its_caller(event, timeline.of(GroupStarted)) and _shares_its_caller(event, timeline.of(Backward))


def _shares_its_caller(event: Event, others: Iterable[Event]) -> bool:
    *inner, _ = event.context.outwards()
    return bool(inner) and any(other.within(inner[-1]) for other in others)


def _is_up_to_an_unread_config(timeline: Timeline, when: Condition) -> bool:
    return any(when.implies(choice) for merge in timeline.of(UnreadConfigMerged) for choice in merge.named_choices)


def _commands(timeline: Timeline) -> list[Launched]:
    return [*timeline.of(Launched), *timeline.of(Documented)]


def _is_a_side_path(timeline: Timeline, when: Condition, distributed: Condition, commands: list[Launched]) -> bool:
    """No command leads there, and it takes a config or a choice that none picks, or a mode that does not train.

    Any other option, such as resuming, is an ordinary one.
    """
    if not when or any(command.settles() & when for command in commands):
        return False
    picked = [command.picks() for command in commands if command.picks() & distributed]
    if picked and not any(picks & when for picks in picked):
        return True
    training = [event.guard for event in (*timeline.of(Backward), *timeline.of(OptimizerStep))]
    if not training or any(when & guard for guard in training):
        return False
    options = set(when.given(timeline.survives).departures()) - set(distributed.departures())
    return any(atom.default is not None for atom, _ in options)


def _runs_alone(timeline: Timeline, event: Event, scenario: Scenario) -> bool:
    evidence = scenario.evidence
    if scenario.hypothetical or _is_only_suggested(timeline, event):
        return True
    if evidence.launcher == "lightning" and (evidence.at.path.endswith(".ipynb") or _shows_one_gpu(timeline, evidence)):
        return True
    commands = _commands(timeline)
    return bool(commands) and all(_starts_one_process(timeline, command, event) for command in commands)


def _is_only_suggested(timeline: Timeline, event: Event) -> bool:
    """The job starts no ranks: a shared helper reads `RANK`, or a tutorial shows a launcher before its edits."""
    evidence = timeline.of(MultiProcess)
    if not all(one.circumstantial for one in evidence):
        return False
    starting = [launch for launch in timeline.launches if launch.starts_ranks]
    if not starting:
        return not any(map(_is_in_the_script, evidence))
    return all(map(is_documented, starting)) and not (timeline.of(GroupStarted) or timeline.selections(event))


def _starts_one_process(timeline: Timeline, command: Launched, event: Event) -> bool:
    launch = command.launch
    if launch.launcher != "plain" and not event.context.nearest("process"):
        return launch.processes == 1 and not launch.wrapped
    if launch.starts_ranks:
        return False
    evidence = [one for one in timeline.of(MultiProcess) if not one.circumstantial]
    listed = count_of_gpus(launch.variable("CUDA_VISIBLE_DEVICES"))
    if listed and listed.count == 1 and not listed.is_default and not command.gpus_chosen:
        return True
    if any(one.launcher in ("spawn", "lightning") for one in evidence):
        return False
    # Evaluation scripts borrow a trainer's set-up, and are run alone.
    return not (timeline.trains or any(map(_is_in_the_script, timeline.of(MultiProcess))))


def _shows_one_gpu(timeline: Timeline, evidence: MultiProcess) -> bool:
    masks = [one for one in timeline.of(MaskSet) if one.precedes(evidence)]
    return evidence.guard.implies(any_of(one.guard for one in masks if (string_of(one.mask) or "").isdecimal()))


def _is_in_the_script(event: Event) -> bool:
    *_, root = event.context.outwards()
    return event.at.path == root.site.path
