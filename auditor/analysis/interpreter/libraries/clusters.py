"""What Lightning is told about the machines that it runs on."""

from auditor.analysis.domain.conditions import ALWAYS, any_of
from auditor.analysis.domain.values import NONE, Arguments, Value, string_of
from auditor.analysis.interpreter.libraries import native
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.interpreter.tracking.state import ProcessState
from auditor.analysis.timeline.events.environment import SlurmSetAside, VariableRemoved
from auditor.analysis.timeline.events.launch import HardwareChosen
from auditor.frameworks.config_keys import LIGHTNING_SLURM_VARIABLES


@native("fx.choose_hardware")
def _choose_hardware(m: Machine, arguments: Arguments) -> Value:
    """(owner, accelerator, strategy, devices, num_nodes, ignores_slurm)"""
    owner, accelerator, strategy, devices, nodes, ignores_slurm = arguments.positional
    m.emit(HardwareChosen(m.now(), string_of(owner) or "Trainer", accelerator, strategy, devices, nodes))
    removals = (event for event in m.events if isinstance(event, VariableRemoved))
    hidden = any_of(event.guard for event in removals if event.name in (None, *LIGHTNING_SLURM_VARIABLES))
    is_overwritten = not m.state(ProcessState).environment.values.keys().isdisjoint(LIGHTNING_SLURM_VARIABLES)
    m.emit(SlurmSetAside(m.now(ALWAYS if is_overwritten else hidden | truth(m, ignores_slurm))))
    return NONE
