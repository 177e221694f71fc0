"""What an operator would return, from torch's meta kernels. Many are slow, and a model repeats itself."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from ..tracing.operators import Arguments, Keywords
from ..virtual.marks import mapped
from .storages import bytes_spanned

_META = torch.device("meta")
_MOST_REMEMBERED = 50_000


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    size: int
    # The tensor's place among the call's own, if it is one of those.
    argument: int | None


class Forecast(NamedTuple):
    # The result, with a `Layout` for each tensor.
    result: Any
    layouts: list[Layout]


_remembered: dict[object, Forecast | Exception] = {}


def forecast(operator: Any, args: Arguments, kwargs: Keywords, *, takes_device: bool) -> Forecast | Exception:
    """The error is that of the meta kernel: there may be none, or the arguments may be wrong."""
    key = (operator, _signature(args), *((name, _signature(value)) for name, value in kwargs.items()))
    if (known := _remembered.get(key)) is None:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        try:
            known = _run_on_meta(operator, args, {**kwargs, "device": _META} if takes_device else kwargs)
        except Exception as error:
            # Its frames would keep the job's tensors alive.
            known = error.with_traceback(None)
            known.__cause__ = known.__context__ = None
        _remembered[key] = known
    return known


def _signature(value: Any) -> object:
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.stride()
    if isinstance(value, (list, tuple)):
        return tuple(map(_signature, value))
    if isinstance(value, (torch.Generator, torch.ScriptObject)):
        return None
    return type(value), value


def _run_on_meta(operator: Any, args: Arguments, kwargs: Keywords) -> Forecast:
    twins: list[Any] = []
    layouts: list[Layout] = []

    def twin(tensor: Any) -> Any:
        twins.append(torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META))
        return twins[-1]

    def describe(tensor: Any) -> Layout:
        shape, strides = tuple(tensor.shape), tensor.stride()
        argument = next((place for place, each in enumerate(twins) if each is tensor), None)
        layouts.append(Layout(shape, strides, tensor.dtype, bytes_spanned(shape, strides, tensor.dtype), argument))
        return layouts[-1]

    args, kwargs = mapped(twin, (args, {name: value for name, value in kwargs.items() if name != "generator"}))
    result = operator(*args, **kwargs)
    return Forecast(mapped(describe, tuple(result) if isinstance(result, tuple) else result), layouts)
