"""Evaluations that autograd records, although nothing takes a gradient from them."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.model_parts import is_model
from auditor.analysis.domain.values import Function
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.memory.activations import is_mostly_unrecorded
from auditor.analysis.queries.memory.gradient_flow import GradientFlow, input_wants_gradient
from auditor.analysis.queries.reach import reach
from auditor.analysis.queries.step_loops import loops_around, stands_for_callers
from auditor.analysis.queries.unfollowed import may_run, unfollowed_that_may
from auditor.analysis.timeline.events.base import Context
from auditor.analysis.timeline.events.device import StateRestored
from auditor.analysis.timeline.events.language import Unfollowed
from auditor.analysis.timeline.events.memory import ModelRun
from auditor.analysis.timeline.events.models import ModelLoaded, OptimizerBuilt
from auditor.analysis.timeline.summaries import Summary, run_by_calling
from auditor.analysis.timeline.timeline import Timeline, asked_once
from auditor.frameworks.conventions import EVALUATION_NAME, GRAD_SWITCH_NAME
from auditor.frameworks.tensors import GRAD_SWITCHES
from auditor.model.finding import Doubt, Harm, Location
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk


class RecordedEvaluation(Struct, frozen=True):
    run: ModelRun
    when: Condition
    # The loop that evaluates, or the call of a function that does so once.
    scope: Context
    # The scope itself, or the innermost function around it if nothing in that trains.
    function: Context | None
    harm: Harm
    doubts: set[Doubt]
    # One `no_grad` there mends it: on the function that sets eval mode, else on the scope.
    cause: Location


@asked_once
def recorded_evaluations(timeline: Timeline) -> Iterator[RecordedEvaluation]:
    """The first call of a model in each loop or function."""
    flow = GradientFlow(timeline)
    # One caller that turns autograd off shows that a library leaves this to its callers.
    left_to_callers = {run.at for run in timeline.of(ModelRun) if timeline.library and not run.recorded}
    reported: set[int] = set()
    for run in timeline.of(ModelRun):
        when = run.recorded_in_eval_mode or run.recorded
        scope = _scope(run, when, flow) if when.is_plausible and run.at not in left_to_callers else None
        if scope and id(scope.site.node) not in reported and (found := _rated(timeline, run, when, scope, flow)):
            reported.add(id(scope.site.node))
            yield found


def _scope(run: ModelRun, when: Condition, flow: GradientFlow) -> Context | None:
    """The pass over a loader, else the nearest loop, else the function that sets eval mode. None of them may train."""
    loops = [loop for loop in loops_around(run) if not stands_for_callers(loop)]
    over_batches = [loop for loop in loops if loop.over_batches and not loop.short]
    candidates = [*over_batches[:1], *(loop for loop in loops[:1] if not loop.short), *_set_the_mode(run)[:1]]
    return next((one for one in candidates if not when & flow.trains_in(one)), None)


def _set_the_mode(run: ModelRun) -> list[Context]:
    """The calls in which the model is both put in eval mode and run, innermost first."""
    return [call for call in run.context.enclosing("call") if run.mode_set and run.mode_set.within(call)]


def _rated(
    timeline: Timeline, run: ModelRun, when: Condition, scope: Context, flow: GradientFlow
) -> RecordedEvaluation | None:
    is_shown = _evaluates(timeline, run, scope, flow)
    if not (is_shown or _is_named_an_evaluation(timeline, run, scope)):
        return None
    if when & flow.goes_through(run) or input_wants_gradient(run) or not (harm := _harm(timeline, run, scope, flow)):
        return None
    may_train = _may_train_unseen(timeline, run, scope)
    if (may_train and not run.recorded_in_eval_mode) or _may_be_switched_off(timeline, run):
        return None
    doubts = reach(timeline, run, when) | doubt("guessed", not is_shown) | doubt("unfollowed", may_train)
    doubts |= doubt("unfollowed", _has_a_switch_inside(timeline, run))
    doubts |= doubt("unknown-value", timeline.library and _is_up_to_callers(run, when, flow))
    call = scope.nearest("call")
    function = call if call and (call is scope or not flow.trains_in(call)) else None
    return RecordedEvaluation(run, when, scope, function, harm, doubts, _cause(run, scope, flow))


def _evaluates(timeline: Timeline, run: ModelRun, scope: Context, flow: GradientFlow) -> bool:
    """Whether the model's mode and the use of its output show an evaluation."""
    if not run.recorded_in_eval_mode:
        only_scores = not (timeline.library or timeline.of(OptimizerBuilt)) and is_model(run.first_layer)
        return scope.over_batches and (flow.trains_the_model_of(run) or (only_scores and flow.is_read_out(run)))
    if scope.kind == "call":
        return flow.is_read_out(run)
    if timeline.library:
        # Its callers may back-propagate what it returns, unless it makes use of the output itself.
        is_used_up = scope.over_batches or flow.is_read_out(run) or flow.trains_the_model_of(run)
        return is_used_up and bool(_set_the_mode(run) or scope.over_batches)
    # Inside a training step, a model that was in eval mode all along is a part of that step.
    step = next((loop for loop in loops_around(run) if loop.over_batches and flow.trains_in(loop)), None)
    return scope.over_batches or step is None or (run.mode_set is not None and run.mode_set.within(step))


def _is_named_an_evaluation(timeline: Timeline, run: ModelRun, scope: Context) -> bool:
    names = (call.name.rpartition(".")[2] for call in scope.enclosing("call"))
    is_open = not run.recorded_in_eval_mode and (timeline.library or is_model(run.first_layer))
    return scope.over_batches and is_open and any(map(EVALUATION_NAME.match, names))


def _is_up_to_callers(run: ModelRun, when: Condition, flow: GradientFlow) -> bool:
    """They may set the mode. They may also turn autograd off, unless the same call goes on to train."""
    around = (one for one in run.context.outwards() if one.kind in ("call", "loop"))
    return not run.recorded_in_eval_mode or not any(when & flow.trains_in(one) for one in around)


def _harm(timeline: Timeline, run: ModelRun, scope: Context, flow: GradientFlow) -> Harm | None:
    if flow.has_made_up_inputs(run):
        # Sampling from noise is an evaluation. A probe or a smoke test has no weights worth sampling from.
        has_weights = timeline.trains or bool(timeline.of(StateRestored)) or bool(timeline.of(ModelLoaded))
        if not (has_weights and flow.is_read_out(run)):
            return None
    goes_over_data = scope.kind == "loop" and not _repeats_one_input(run, scope)
    return "real" if goes_over_data and not is_mostly_unrecorded(timeline, run) else "slight"


def _repeats_one_input(run: ModelRun, loop: Context) -> bool:
    """As a warm-up or a timing loop does: it gives the model variables that it mentions nowhere else."""
    call, inside = run.moment.site.node, list(walk([loop.site.node]))
    if loop.over_batches or not isinstance(call, ir.Call) or not any(node is call for node in inside):
        return False
    given = [node.name for node in walk(call.arguments) if isinstance(node, ir.Name)]
    mentions = [node for node in inside if isinstance(node, ir.Name) and node.name in given]
    is_plain = all(isinstance(argument.value, ir.Name | ir.Constant) for argument in call.arguments)
    return is_plain and 0 < len(given) == len(mentions)


def _may_train_unseen(timeline: Timeline, run: ModelRun, scope: Context) -> bool:
    """A library that gets the output of a model in eval mode scores it."""
    unseen = unfollowed_that_may(timeline, "backward", run.guard, within=scope)
    return any(not one.is_untimed and not (one.why == "unresolved" and run.recorded_in_eval_mode) for one in unseen)


def _may_be_switched_off(timeline: Timeline, run: ModelRun) -> bool:
    """By a decorator or a context manager that the scan cannot see into."""
    called = {call.name.rpartition(".")[2] for call in run.context.enclosing("call")}
    return any(
        any(function.definition.name in called for function in may_run(one))
        if one.functions
        else one.precedes(run) and run.within(one.context)
        for one in timeline.of(Unfollowed)
        if one.why in ("unresolved", "decorator", "lost") and GRAD_SWITCH_NAME.search(one.name.rpartition(".")[2])
    )


def _has_a_switch_inside(timeline: Timeline, run: ModelRun) -> bool:
    """The project's own `forward` is not followed in a pretrained model, and may turn autograd off."""

    def switches(function: Function, summary: Summary) -> bool:
        names = [name[-1] for name in summary.outline.calls] + [*map(last_name, walk(function.definition.decorators))]
        return bool(function.scope.module.shown) and not GRAD_SWITCHES.isdisjoint(names)

    own = [function for function in run_by_calling(run.first_layer) if function.scope.module.shown]
    return timeline.summaries.reach(own, GRAD_SWITCHES, switches)


def _cause(run: ModelRun, scope: Context, flow: GradientFlow) -> Location:
    function = run.mode_set and run.mode_set.context.nearest("call")
    if run.mode_set and function and run.within(function) and not flow.trains_in(function):
        return run.mode_set.at
    return scope.site.location
