"""Which of a job's loops train, and which of them take one step on each pass."""

from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.models import Backward, ForwardPass, OptimizerStep
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Location
from auditor.sources.python import ir
from auditor.sources.python.walking import walk


class StepLoops:
    def __init__(self, timeline: Timeline) -> None:
        self._updating = {loop for step in timeline.of(OptimizerStep) for loop in loops_around(step)}
        self.training = set(self._updating)
        self._steps: set[Context] = set()
        for backward in timeline.of(Backward):
            around = loops_around(backward)
            self.training.update(around)
            # A loop that accumulates gradients is part of one step.
            self._steps.update([loop for loop in around if loop in self._updating][:1] or around[:1])

    def take_as_step(self, loop: Context) -> None:
        self._steps.add(loop)

    def is_step(self, loop: Context) -> bool:
        return (loop.over_batches or loop in self._steps) and loop.nearest("forward") is None

    def is_within_one_update(self, loop: Context) -> bool:
        """Whether it only accumulates gradients, for a step that a loop around it takes."""
        outer = loop.enclosing("loop")[1:]
        return loop in self.training and loop not in self._updating and any(one in self._updating for one in outer)

    def run_around(self, event: Event) -> Context | None:
        """The outermost loop that trains."""
        return next((loop for loop in reversed(loops_around(event)) if loop in self.training), None)


def training_passes(timeline: Timeline) -> list[ForwardPass]:
    return [one for one in timeline.of(ForwardPass) if timeline.graphs.is_backpropagated(one.output)]


def loops_around(event: Event) -> list[Context]:
    """Innermost first."""
    return event.context.enclosing("loop")


def stands_for_callers(loop: Context | None) -> bool:
    """In library code: the scan's own loop around a training step."""
    return loop is not None and loop.parent is not None and loop.parent.repeats_a_step


def contexts_inside(event: Event, outer: Context) -> list[Context]:
    contexts = list(event.context.outwards())
    return contexts[: contexts.index(outer)]


def header_of(loop: Context) -> Location | None:
    """What a loop of the project's own goes over or tests. None for a framework's loop."""
    path, node = loop.site.path, loop.site.node
    if isinstance(node, ir.For | ir.While):
        return Location(path, *(node.iterable if isinstance(node, ir.For) else node.test).span)
    return None


def recurs(branch: Context) -> bool:
    """Whether its test comes round again and again, as `step % 10 == 0` does."""
    node = branch.site.node
    parts = walk([node.test]) if isinstance(node, ir.If) else ()
    return any(isinstance(part, ir.Binary) and part.operator == "%" for part in parts)
