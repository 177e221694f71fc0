"""What Lightning is told about the machines that it runs on."""

from auditor.analysis.domain.values import NONE, Arguments, Value, string_of
from auditor.analysis.interpreter.libraries import native
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.timeline.events.launch import HardwareChosen


@native("fx.choose_hardware")
def _choose_hardware(m: Machine, arguments: Arguments) -> Value:
    """(owner, accelerator, strategy, devices, num_nodes)"""
    owner, accelerator, strategy, devices, nodes = (arguments.get(index) for index in range(5))
    m.emit(HardwareChosen(m.now(), string_of(owner) or "Trainer", accelerator, strategy, devices, nodes))
    return NONE
