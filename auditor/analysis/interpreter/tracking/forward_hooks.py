"""Runs the forward hooks of torch's layers and of unseen models, since a hook may keep the output that it is given."""

from auditor.analysis.domain.model_parts import owners_of
from auditor.analysis.domain.values import Arguments, Instance, Unknown, Value
from auditor.analysis.interpreter.python import calls
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import tensors
from auditor.analysis.timeline.events.memory import HookAdded
from auditor.model.finding import Location


class _Hooks:
    def __init__(self) -> None:
        # The latest hook that a line added stands for all of that line's.
        self.added: dict[Location, tuple[HookAdded, Value]] = {}
        self.running = False


def note_added(m: Machine, event: HookAdded, hook: Value) -> None:
    if not isinstance(hook, Unknown):
        m.state(_Hooks).added[event.at] = (event, hook)


def run(m: Machine, layer: Instance | Unknown, output: Unknown) -> None:
    hooks = m.state(_Hooks)
    if hooks.running or not m.loops:
        return
    hooks.running, site = True, m.site
    try:
        for event, hook in list(hooks.added.values()):
            if event.handle_used or layer not in owners_of(event.target):
                continue
            with m.assuming(event.guard) as possible:
                if possible:
                    calls.call(m, hook, Arguments([event.target, Unknown(), tensors.derive(m, [output], tensor=True)]))
    finally:
        hooks.running, m.site = False, site
