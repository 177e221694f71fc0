"""Numbers that Python takes out of tensors whose values were made up, and which of them can decide the peak."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import torch

from ..tracing.frames import PROBE_FOLDER
from ..tracing.patching import wrap
from ..virtual.driver import Driver
from ..virtual.marks import storages_of
from .calls import Form
from .course import COURSE, is_framework, own_frames
from .ledger import LEDGER
from .syntax import Place, nodes_at
from .uses import Course, Decides, Uses

# Jobs divide by a loss, and take its logarithm, in order to log it.
_ANY_LOSS = 0.5
_METHODS = ("item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__")
_GENERATION = os.path.join("transformers", "generation", "")


class _Reading(NamedTuple):
    stack: tuple[Place, ...]
    form: Form
    as_argument: bool
    to_python: bool


# Each with the project's line that led to it.
_readings: dict[_Reading, str] = {}


def install(driver: Driver) -> None:
    for name in _METHODS:
        wrap(torch.Tensor, name, partial(_read, name))
    # A scale of zero is no valid argument.
    torch.distributions.Distribution.set_default_validate_args(False)


def _read(method: str, read: Callable[..., Any], tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = read(tensor, *args, **kwargs)
    caller = sys._getframe(2)
    if not _matters(caller):
        return result
    with torch._C.DisableTorchFunction():
        if not any(storage._guess for storage in storages_of(tensor)):
            return result
        form = {"__bool__": Form.SELECTION, "__int__": Form.INTEGER}.get(method) or _form_of(tensor)
    _note(caller, form, as_argument=method in ("__index__", "__int__", "__float__"), to_python=True)
    # Libraries read flags this way, such as that of an overflow, and those must stay zero.
    is_the_jobs = LEDGER.probe.files.path_of(caller.f_code.co_filename)
    return _ANY_LOSS if is_the_jobs and isinstance(result, float) and result == 0 else result


def note_native_reading(tensor: Any, *, compares: bool) -> None:
    """For `torch.equal`, and for an operator that was given a tensor in place of a number."""
    caller = next(own_frames(sys._getframe(), frameworks=True), None)
    if caller and _matters(caller):
        _note(caller, Form.SELECTION if compares else _form_of(tensor), as_argument=not compares, to_python=compares)


def _matters(caller: FrameType) -> bool:
    """Outside a model, libraries read values to log them, or to scale and clip gradients."""
    filename = caller.f_code.co_filename
    if LEDGER.probe.files.path_of(filename):
        return True
    is_a_models = COURSE.in_forward or _GENERATION in filename
    return is_a_models and not filename.startswith(PROBE_FOLDER) and not is_framework(filename)


def _form_of(tensor: Any) -> Form:
    if tensor.dtype == torch.bool:
        return Form.SELECTION
    return Form.FRACTION if tensor.dtype.is_floating_point else Form.INTEGER


def _note(caller: FrameType, form: Form, *, as_argument: bool, to_python: bool) -> None:
    reading = _Reading(tuple(map(Place.of, own_frames(caller))), form, as_argument, to_python)
    if reading not in _readings:
        _readings[reading] = LEDGER.where()


def doubt_readings(course: Course) -> None:
    for (stack, form, as_argument, to_python), where in list(_readings.items()):
        made_up = f"The value that is read at {where} is made up, since large tensors hold only zeros"
        try:
            Uses(course, stack).follow(form, as_argument=as_argument, to_python=to_python)
        except Decides as use:
            at = LEDGER.name_of(use.node.filename, use.node.lineno)
            LEDGER.doubt(f"{made_up}, and it decides {use.what}{f' at {at}' * (at != where)}.", where)
        else:
            if to_python and not nodes_at(stack[0]):
                LEDGER.doubt(f"{made_up}, and the source that uses it could not be read.", where)
