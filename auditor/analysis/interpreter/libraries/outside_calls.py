"""Calls of things outside the project."""

import re

from auditor.analysis.domain.conditions import NEVER
from auditor.analysis.domain.model_parts import is_model
from auditor.analysis.domain.values import (
    FALSE,
    Arguments,
    Container,
    Decorated,
    External,
    Function,
    Unknown,
    Value,
    options,
)
from auditor.analysis.interpreter import libraries
from auditor.analysis.interpreter.libraries import cuda
from auditor.analysis.interpreter.python import calls, stubs
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import models, placing, tensors, unfollowed_calls, unknowns
from auditor.analysis.interpreter.tracking.state import ProcessState, calls_of_this_torch
from auditor.frameworks.libraries import is_understood
from auditor.frameworks.tensors import FUNCTION_MODULES

_OTHER_HARDWARE = re.compile(r"is_(torch_)?(xpu|npu|mlu|mps|hpu|tpu|xla|musa|ccl)_available")
_WITHOUT_AUTOGRAD = ("numpy.", "math.")
_MODEL_FACTORIES = ("torchvision.models.", "timm.create_model", "timm.models.create_model", "torch.hub.load")


def call(m: Machine, callee: External, arguments: Arguments) -> Value:
    name = callee.name
    if native := libraries.find(name):
        return native(m, arguments)
    described = stubs.resolve(m, callee)
    if described is not callee:
        return calls.call(m, described, arguments)
    if name in calls_of_this_torch(m):
        return cuda.call_from_table(m, name, arguments)
    module, _, last = name.rpartition(".")
    if module in FUNCTION_MODULES:
        return tensors.call_function(m, last, arguments)
    if known := _declared_in_settings(m, last) or unknowns.rank_by_name(m, last, arguments):
        return known
    if _OTHER_HARDWARE.fullmatch(last):
        return FALSE
    if name.startswith(_MODEL_FACTORIES):
        return Unknown(role="model")
    if module == "torch.optim" or (".optim" in module and "scheduler" not in name.lower() and last[:1].isupper()):
        return Unknown(role="optimizer")
    if not name.startswith("torch."):
        placing.call_unseen(m, last, arguments)
    if not is_understood(name.partition(".")[0]):
        _note_unresolved(m, name, arguments)
        _run_main_function(m, arguments.get(0))
    else:
        unfollowed_calls.note_library_call(m, name, arguments)
    result = tensors.opaque_result(m, arguments)
    if name.startswith(_WITHOUT_AUTOGRAD):
        result.tracked = NEVER
    return result


def _run_main_function(m: Machine, function: Value) -> None:
    """A function that a main guard hands to a library, as in `launch(main)`, is the job."""
    in_guard = m.frame.scope.module is m.main and not m.frame.scope.definition and m.context.nearest("main")
    if in_guard and isinstance(function, Function):
        calls.call(m, function, Arguments(more_keywords=True))


def is_opaque(m: Machine, callee: Value) -> bool:
    """Whether neither the project, a stub nor a native says what it does."""
    if any(isinstance(stubs.resolve(m, one), Unknown) for _, one in options(callee)):
        return True
    return isinstance(callee, External) and not libraries.find(callee.name) and stubs.resolve(m, callee) is callee


def declared_for(m: Machine, callee: Value) -> Value | None:
    function = callee.function if isinstance(callee, Decorated) else callee
    if isinstance(function, Function) and function.scope.module.shown:
        return _declared_in_settings(m, function.definition.name)
    return None


def _declared_in_settings(m: Machine, function_name: str) -> Value | None:
    """The result of one of the user's own rank guards or device selectors."""
    settings = m.project.settings
    if not (settings.device_selectors or settings.rank_guards):
        return None
    if any(function_name == name.rpartition(".")[2] for name in settings.device_selectors):
        cuda.select(m, f"`{function_name}`")
        return Unknown()
    if any(function_name == name.rpartition(".")[2] for name in settings.rank_guards):
        return unknowns.first_rank("global")
    return None


def _note_unresolved(m: Machine, name: str, arguments: Arguments) -> None:
    """It may have started the process group, and done anything to what it was given."""
    m.give_up("unresolved", name, arguments=arguments.values())
    m.state(ProcessState).maybe_in_group |= m.path
    for _, value in (option for argument in arguments.values() for option in options(argument)):
        if isinstance(value, Container):
            value.exact = False
        elif is_model(value):
            models.set_mode(m, value, Unknown())
