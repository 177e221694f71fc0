"""Evaluations that autograd records, although nothing takes a gradient from them."""

import re
from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from auditor.analysis.domain.conditions import Condition, any_of
from auditor.analysis.domain.graphs import ancestors
from auditor.analysis.domain.values import TRUE, Instance, Unknown
from auditor.analysis.queries.step_loops import loops_around
from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.language import Unresolved
from auditor.analysis.timeline.events.memory import GradientTaken, ModelRun
from auditor.analysis.timeline.events.models import Backward, OptimizerStep
from auditor.analysis.timeline.timeline import Timeline, asked_once
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(^|_)({pattern})($|_|\d)", re.IGNORECASE)


_EVALUATES = _words(r"eval(uat(e|ion|or))?|val(id(at(e|ion))?)?|test(ing)?|predict(ions?)?|infer(ence)?")
_HELD_OUT = _words(r"(eval|val|valid|validation|test|dev)(data)?(loader|dl|iter|set|batches)?")
_SETS_GRAD_MODE = re.compile(r"(^|_|no)grad($|_)|inference", re.IGNORECASE)
_PLAIN_VALUES = ("numpy", "tolist", "detach", "argmax")
_UNIT_TEST = re.compile(r"(^|/)(tests?/|test_[^/]*$|[^/]*_test\.py$)")


class RecordedEvaluation(Struct, frozen=True):
    run: ModelRun
    when: Condition
    # The loop that evaluates, or the call of a function that does so once.
    scope: Context
    # The innermost function around the scope whose name says that it evaluates.
    function: Context | None

    @property
    def in_eval_mode(self) -> bool:
        return bool(self.run.recorded_in_eval_mode)


@asked_once
def recorded_evaluations(timeline: Timeline) -> Iterator[RecordedEvaluation]:
    """The first call of a model in each loop or function."""
    gradients = _Gradients(timeline)
    runs = timeline.of(ModelRun)
    reported: set[int] = set()
    for run in runs:
        when = run.recorded_in_eval_mode or run.recorded
        if not when.is_plausible or not (scope := _scope(run, gradients)):
            continue
        function = next(filter(_is_named_an_evaluation, scope.outwards()), None)
        function = function or (scope if scope.kind == "call" else None)
        if id(scope.site.node) in reported or not _evaluates(timeline, run, scope, function, gradients):
            continue
        if when & gradients.inside(scope) or when & gradients.through(run) or _input_wants_gradient(run):
            continue
        if _is_meant_for_train_mode(timeline, run) or _is_frozen_with_its_mode(timeline, run):
            continue
        # One caller that turns autograd off shows that a library leaves this to its callers.
        alike = [other for other in runs if other.at == run.at] if timeline.library else [run]
        if any(not other.recorded or _grad_mode_may_be_set(timeline, other) for other in alike):
            continue
        reported.add(id(scope.site.node))
        yield RecordedEvaluation(run, when, scope, function)


class _Gradients:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._passes: list[Backward | GradientTaken] = [*timeline.of(Backward), *timeline.of(GradientTaken)]
        self._inside: dict[Context, list[Event]] = {}
        for event in (*self._passes, *timeline.of(OptimizerStep)):
            for context in event.context.outwards():
                self._inside.setdefault(context, []).append(event)

    def are_taken_in(self, context: Context) -> bool:
        return context in self._inside

    def inside(self, context: Context) -> Condition:
        return any_of(event.guard for event in self._inside.get(context, ()))

    def through(self, run: ModelRun) -> Condition:
        return any_of(event.guard for event, behind in self._behind if any(one in behind for one in run.outputs))

    def train_the_model_of(self, run: ModelRun) -> bool:
        """Elsewhere in the job, on a path that this run shares."""
        alike = (other for other in self._timeline.of(ModelRun) if other.first_layer is run.first_layer)
        return any(run.guard & self.through(other) for other in alike)

    @cached_property
    def _behind(self) -> list[tuple[Event, dict[Unknown, None]]]:
        return [(event, ancestors([event.root], lambda node: bool(node.tracked))) for event in self._passes]


def _scope(run: ModelRun, gradients: _Gradients) -> Context | None:
    """The pass over a loader, else any other loop, else the function. None of them may be the training itself."""
    loops = loops_around(run)
    over_batches = next((loop for loop in loops if loop.over_batches), None)
    function = next(filter(_is_named_an_evaluation, run.context.outwards()), None)
    is_in_a_step = over_batches and function and over_batches in function.outwards()
    if over_batches and not (is_in_a_step and gradients.are_taken_in(over_batches)):
        return over_batches
    if loops and not gradients.are_taken_in(loops[0]) and not loops[0].short:
        return loops[0]
    calls = run.context.enclosing("call")
    # A library's function that sets eval mode itself and gives back plain values evaluates, whatever its name.
    return function or (calls[-1] if calls and run.mode_set and _is_root_that_drops_graphs(calls[-1]) else None)


def _is_root_that_drops_graphs(call: Context) -> bool:
    return isinstance(call.site.node, ir.FunctionDef) and _drops_graphs(call)


def _evaluates(
    timeline: Timeline, run: ModelRun, scope: Context, function: Context | None, gradients: _Gradients
) -> bool:
    """Whether the model's mode and the code's own names show an evaluation."""
    calls = run.context.enclosing("call")
    if _UNIT_TEST.search(run.at.path) and any(one.name.split(".")[-1].startswith("test") for one in calls):
        return False
    named = function is not None or _reads_held_out_data(scope)
    if not run.recorded_in_eval_mode:
        if timeline.library:
            return scope.over_batches and function is not None and not _calls_unseen_code(timeline, scope)
        # Without the mode to go by, code that the scan cannot follow may be what trains here.
        is_plain = named or not _calls_unseen_code(timeline, scope)
        is_between_epochs = scope.over_batches and is_plain and gradients.train_the_model_of(run)
        return is_between_epochs or _only_scores_data(timeline, run, gradients)
    # A call whose result nobody takes warms up, times or profiles the model.
    if scope.kind == "call":
        is_own_protocol = run.mode_set is not None and run.mode_set.within(scope)
        in_training = any(map(gradients.are_taken_in, loops_around(run)))
        return not timeline.editor(run).is_discarded and (is_own_protocol or not (timeline.library or in_training))
    if not timeline.library:
        in_a_step = any(loop.over_batches and gradients.are_taken_in(loop) for loop in loops_around(run))
        return scope.over_batches or named or not (in_a_step or timeline.editor(run).is_discarded)
    # A function that sets eval mode itself would turn autograd off itself. Its callers are unknown.
    is_own_protocol = run.mode_set is not None and run.mode_set.within(calls[-1] if calls else scope)
    over_batches = scope.over_batches or _picks_a_loader(scope)
    return (named or over_batches or _drops_graphs(scope)) if is_own_protocol else (named and over_batches)


def _only_scores_data(timeline: Timeline, run: ModelRun, gradients: _Gradients) -> bool:
    """A function that is named an evaluation goes over held-out data, and its model surely builds a graph."""
    data = next((loop for loop in loops_around(run) if loop.over_batches or _reads_held_out_data(loop)), None)
    function = next(filter(_is_named_an_evaluation, data.outwards()), None) if data else None
    if data is None or function is None or gradients.are_taken_in(function):
        return False
    detaches = any(isinstance(node, ir.Attribute) and node.name == "detach" for node in walk([data.site.node]))
    return detaches or (isinstance(run.first_layer, Instance) and not _calls_unseen_code(timeline, data))


def _drops_graphs(scope: Context) -> bool:
    """Whether it takes plain values from tensors, so that its caller can get no gradient from it."""
    return any(isinstance(node, ir.Attribute) and node.name in _PLAIN_VALUES for node in walk([scope.site.node]))


def _calls_unseen_code(timeline: Timeline, scope: Context) -> bool:
    return any(event.within(scope) for event in timeline.of(Unresolved))


def _is_named_an_evaluation(context: Context) -> bool:
    name = context.name.rpartition(".")[2]
    return context.kind == "call" and bool(_EVALUATES.search(name)) and "train" not in name.lower()


def _reads_held_out_data(loop: Context) -> bool:
    node = loop.site.node
    return isinstance(node, ir.For) and any(_HELD_OUT.search(last_name(part)) for part in walk([node.iterable]))


def _picks_a_loader(loop: Context) -> bool:
    """As in `for batch in loaders[phase]`."""
    node = loop.site.node
    parts = walk([node.iterable]) if isinstance(node, ir.For) else ()
    return any(isinstance(part, ir.Subscript) and "loader" in last_name(part.value).lower() for part in parts)


def _input_wants_gradient(run: ModelRun) -> bool:
    for node in ancestors(run.outputs, lambda node: bool(node.tracked)):
        is_leaf = node.origin and node.made_at and node.tracked
        was_asked = node.role == "batch" and "requires_grad_" in node.slots.values
        if is_leaf or was_asked or node.slots.values.get("requires_grad") == TRUE:
            return True
    return False


def _is_meant_for_train_mode(timeline: Timeline, run: ModelRun) -> bool:
    """Under `if model.training:`, where the scan has lost which of several models was put in eval mode."""
    function = timeline.editor(run).function
    return any(
        isinstance(test, ir.If) and last_name(test.test) == "training" and run.moment.site.node in walk(test.body)
        for test in walk(function.body if function else [])
    )


def _is_frozen_with_its_mode(timeline: Timeline, run: ModelRun) -> bool:
    """As in `Network().eval().requires_grad_(False)`, which holds for the copies that the scan loses track of."""
    return run.mode_set is not None and "requires_grad_" in timeline.editor(run.mode_set).names_in_statement


def _grad_mode_may_be_set(timeline: Timeline, run: ModelRun) -> bool:
    """On purpose, or by a decorator or a context manager that the scan cannot see into, or by a library's caller."""
    calls = run.context.enclosing("call")
    sites = [run.moment.site, *(call.site for call in calls)]
    names = [name for site in sites for name in timeline.edit_at(site).wrapper_names]
    if timeline.library and calls:
        names += run.wrappers_elsewhere(calls[-1].name.rpartition(".")[2])
    return any(map(_SETS_GRAD_MODE.search, names))
