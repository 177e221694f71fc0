"""What goes into a model's forward pass, and what becomes of its output."""

from collections.abc import Collection, Iterator
from functools import cached_property

from auditor.analysis.domain.conditions import Condition, any_of
from auditor.analysis.domain.graphs import ancestors, graph_of
from auditor.analysis.domain.values import TRUE, External, Unknown, Value, options
from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.language import CallMade
from auditor.analysis.timeline.events.memory import GradientTaken, ModelRun
from auditor.analysis.timeline.events.models import Backward, OptimizerStep
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks.tensors import MADE_UP, READ_OUT


class GradientFlow:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._passes: list[Backward | GradientTaken] = [*timeline.of(Backward), *timeline.of(GradientTaken)]
        self._inside: dict[Context, list[Event]] = {}
        for event in (*self._passes, *timeline.of(OptimizerStep)):
            for context in event.context.outwards():
                self._inside.setdefault(context, []).append(event)

    def trains_in(self, context: Context) -> Condition:
        return any_of(event.guard for event in self._inside.get(context, ()))

    def goes_through(self, run: ModelRun) -> Condition:
        return any_of(event.guard for event, behind in self._behind if not behind.keys().isdisjoint(run.outputs))

    def trains_the_model_of(self, run: ModelRun) -> bool:
        """Elsewhere in the job, on a path that this run shares."""
        alike = (other for other in self._timeline.of(ModelRun) if other.first_layer is run.first_layer)
        return any(run.guard & self.goes_through(other) for other in alike)

    def is_read_out(self, run: ModelRun) -> bool:
        """Whether the job takes numbers or predictions from its output."""
        return not self._read_out.keys().isdisjoint(run.outputs)

    def has_made_up_inputs(self, run: ModelRun) -> bool:
        """As in a shape probe or a benchmark, which feed it `torch.randn` or `torch.ones`."""
        leaves = {node for node in ancestors(run.outputs[:1]) if not node.sources and not _is_weight(node)}
        inputs = leaves.difference(run.weights)
        return bool(inputs) and inputs <= self._made_up

    @cached_property
    def _behind(self) -> list[tuple[Event, dict[Unknown, None]]]:
        return [(event, graph_of([event.root])) for event in self._passes]

    @cached_property
    def _read_out(self) -> dict[Unknown, None]:
        return ancestors(operand for _, operand in self._calls_of(READ_OUT))

    @cached_property
    def _made_up(self) -> set[Value]:
        return {call.result for call, _ in self._calls_of(MADE_UP)}

    def _calls_of(self, names: Collection[str]) -> Iterator[tuple[CallMade, Value]]:
        """As a library's function or as a method, each with what it works on."""
        for call in self._timeline.calls:
            for _, callee in options(call.callee):
                if isinstance(callee, External) and callee.name.rpartition(".")[2] in names:
                    yield call, call.arguments.get(0)
                elif isinstance(callee, Unknown) and callee.owner and callee.name in names:
                    yield call, callee.owner


def input_wants_gradient(run: ModelRun) -> bool:
    for node in graph_of(run.outputs):
        was_asked = node.role == "batch" and "requires_grad_" in node.slots.values
        if (_is_weight(node) and node.made_at) or was_asked or node.slots.values.get("requires_grad") == TRUE:
            return True
    return False


def _is_weight(node: Unknown) -> bool:
    return bool(node.origin and node.tracked)
