"""The default device, and what stubs tell the device rules."""

from auditor.analysis.domain import texts
from auditor.analysis.domain.values import NONE, Arguments, Value
from auditor.analysis.interpreter.libraries import cuda, native
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import neighbours, placing
from auditor.analysis.interpreter.tracking.state import ProcessState
from auditor.analysis.timeline.events.device import DeviceNamed, RankDeclared


@native("torch.set_default_device")
def _set_default_device(m: Machine, arguments: Arguments) -> Value:
    """It does not change the current device."""
    device = cuda.as_device(m, arguments.get(0, "device"))
    m.emit(DeviceNamed(m.now(), device))
    placing.set_default(m, device)
    return NONE


@native("torch.set_default_tensor_type")
def _set_default_tensor_type(m: Machine, arguments: Arguments) -> Value:
    placing.set_default(m, cuda.device_of_type(arguments.get(0, "t")))
    return NONE


@native("fx.name_device")
def _name_device(m: Machine, arguments: Arguments) -> Value:
    m.emit(DeviceNamed(m.now(), cuda.as_device(m, arguments.get(0))))
    return NONE


@native("fx.wait_for_event")
def _wait_for_event(m: Machine, arguments: Arguments) -> Value:
    placing.wait_for_event(m)
    return NONE


@native("fx.declare_rank")
def _declare_rank(m: Machine, arguments: Arguments) -> Value:
    """(rank, init_method)"""
    neighbours.look_around(m)
    address = texts.join([arguments.get(1), m.read(m.state(ProcessState).environment, "MASTER_ADDR")])
    m.emit(RankDeclared(m.now(), arguments.get(0), address))
    return NONE
