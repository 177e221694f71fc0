"""The passes through a model that a job would still have made, had its run not been ended after a few steps."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from auditor.analysis.domain.conditions import Condition, any_of
from auditor.analysis.queries.step_loops import loops_around
from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.launch import Launched
from auditor.analysis.timeline.events.memory import ModelRun
from auditor.analysis.timeline.events.models import LibraryPass, OptimizerStep, StateTaken
from auditor.analysis.timeline.events.ranks import TASK
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.estimate import Coverage, Pass
from auditor.model.finding import Location
from auditor.sources.python import ir

# The run knows better than the scan whether a trainer calls these while it trains.
_VALIDATION_HOOKS = ("validation_step", "prediction_step")
_SAVES_OFF_THE_GPU = r"(?:offload_to_cpu|cpu_offload) *= *True|(?:SHARDED|LOCAL)_STATE_DICT"

# The project's calls that lead to a model, outermost first.
_Chain = tuple[Location, ...]


def unreached_passes(timeline: Timeline, coverage: Coverage) -> Iterator[Location]:
    """The timeline's one launch is the command that was run."""
    by_chain: defaultdict[_Chain, list[Event]] = defaultdict(list)
    for event in (*timeline.of(ModelRun), *timeline.of(LibraryPass)):
        if coverage.validates is not False or not _is_validation_hook(event):
            by_chain[_chain_of(event)].append(event)
    reached = {chain: events for chain, events in by_chain.items() if _was_reached(chain, events, coverage.passes)}
    ran, is_ahead = [events[0] for events in reached.values()], _ahead_in(timeline)
    for chain, events in by_chain.items():
        if chain and chain not in reached and any(map(is_ahead, events)):
            yield from [] if any(_is_other_arm(events[0], other) for other in ran) else chain[-1:]


def gathering_saves(timeline: Timeline) -> list[Location]:
    """By default FSDP's `state_dict` assembles the whole model on each GPU."""
    mentions = timeline.of(Launched)[0].job_mentions
    if not mentions("FullyShardedDataParallel") or mentions(_SAVES_OFF_THE_GPU):
        return []
    return [event.at for event in filter(_ahead_in(timeline), timeline.of(StateTaken))]


def _ahead_in(timeline: Timeline) -> Callable[[Event], bool]:
    """What precedes the first step is over, unless a loop comes back to it."""
    steps = timeline.of(OptimizerStep)
    known = _narrowed(timeline.of(Launched)[0].settles(), any_of(step.guard for step in steps))
    first = next((step for step in steps if step.guard & known), None)

    def is_ahead(event: Event) -> bool:
        comes = first is None or first.precedes(event) or set(loops_around(event)) & set(loops_around(first))
        return bool(comes) and (event.guard & known).is_plausible

    return is_ahead


def evaluates(timeline: Timeline) -> bool:
    """Whether the scan sees any pass that takes no gradient, under any flags."""
    return bool(timeline.of(LibraryPass)) or not all(run.recorded for run in timeline.of(ModelRun))


def _narrowed(known: Condition, more: Condition) -> Condition:
    return known & more or known


def _chain_of(event: Event) -> _Chain:
    """As a stack would show it. That holds neither the line which submitted a task, nor the call of a command."""
    task = next((each for each in event.context.enclosing("process") if each.name == TASK), None)
    elsewhere = {each.site.location for each in task.outwards()} if task else set()
    sites = (context.site for context in reversed(event.context.enclosing("call")))
    calls = [site.location for site in sites if site.location not in elsewhere and not isinstance(site.node, ir.Opaque)]
    return tuple(dict.fromkeys(at for at in (*calls, event.at) if at.path))


def _was_reached(chain: _Chain, events: list[Event], passes: list[Pass]) -> bool:
    """Before the first step the optimizer has no state, so a sanity check does not stand for a validation."""
    modes = {
        each.with_gradients for each in passes if each.after_a_step and all(_is_among(at, each.lines) for at in chain)
    }
    # One line may serve both, as in `for phase in ("train", "val")`.
    expected = {isinstance(event, ModelRun) and bool(event.recorded) for event in events}
    return len(modes) >= len(expected)


def _is_among(at: Location, lines: list[tuple[str, int]]) -> bool:
    return any(path == at.path and at.line <= line <= at.end_line for path, line in lines)


def _is_other_arm(event: Event, other: Event) -> bool:
    """As in `if amp:`. A test against a limit, as in `if epoch < 5:`, comes out the other way in time."""
    in_time = any(context.tests_a_limit for context in event.context.outwards())
    return not in_time and not event.guard & other.guard and _loop_of(event) is _loop_of(other)


def _loop_of(event: Event) -> Context | None:
    return event.context.nearest("loop")


def _is_validation_hook(event: Event) -> bool:
    return any(context.name.endswith(_VALIDATION_HOOKS) for context in event.context.outwards())
