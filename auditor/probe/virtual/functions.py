"""Rewrites the `device` of each torch function to the CPU, and remembers which GPU was meant."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext, _device_constructors

from ..tracing.operators import Arguments, Keywords, is_in_backward
from ..tracing.patching import wrap
from .driver import Driver
from .generators import check_generator
from .marks import CPU, as_device, first_block, is_cuda, scoped, target_on, thread
from .pinning import pinned
from .recurrent import RECURRENT, run_recurrent

# These fill a tensor without running an operator, and may return the caller's own memory.
_FROM_DATA = {
    *(getattr(torch, name) for name in ("tensor", "as_tensor", "asarray")),
    *(getattr(torch, f"sparse_{layout}_tensor") for layout in ("coo", "csr", "csc", "bsr", "bsc", "compressed")),
}
_FROM_DATA_BESIDE = {torch.Tensor.new_tensor, torch.Tensor.new}
_NAME_A_DEVICE = {torch.device, torch._C._nn._parse_to}
_SPECIAL = _FROM_DATA | _FROM_DATA_BESIDE | _NAME_A_DEVICE | RECURRENT | {torch._pad_packed_sequence}
_KEYWORDS = frozenset(("device", "pin_memory", "generator"))
# A GPU tensor among their arguments is only a size or a value.
_FACTORIES = frozenset(_device_constructors())


class _Mode(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def __torch_function__(
        self, function: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        if kwargs and kwargs.get("device") == CPU and _is_passed_on(function):
            return function(*args, **kwargs)
        before = thread.beside, thread.in_function
        thread.in_function = True
        thread.beside = () if function in _FACTORIES else (*args, *kwargs.values()) if kwargs else args
        try:
            if function in _SPECIAL or (kwargs and not _KEYWORDS.isdisjoint(kwargs)):
                return _call(self._driver, function, args, kwargs or {})
            return function(*args, **kwargs or {})
        finally:
            thread.beside, thread.in_function = before


def _is_passed_on(function: Any) -> bool:
    """By a dispatch mode of the job's, from autograd, which names the CPU when it means the gradient's device."""
    return isinstance(function, torch._ops.OpOverload) and is_in_backward(torch)


def _call(driver: Driver, function: Callable[..., Any], args: Arguments, kwargs: Keywords) -> Any:
    result = _run(driver, function, args, kwargs)
    if isinstance(kwargs.get("generator"), torch.Generator):
        check_generator(driver, getattr(function, "__name__", "function"), kwargs["generator"], result)
    return result


def _run(driver: Driver, function: Callable[..., Any], args: Arguments, kwargs: Keywords) -> Any:
    device = as_device(kwargs.get("device"))
    if function in _NAME_A_DEVICE:
        return _name_device(function, args, {**kwargs, "device": device} if "device" in kwargs else kwargs)
    if function is torch._pad_packed_sequence:
        padded, lengths = function(*args, **kwargs)
        return padded, lengths.cpu()
    if function in RECURRENT and first_block(args[:1]):
        return run_recurrent(driver, function, args, kwargs)
    if kwargs.get("pin_memory") and is_cuda(device):
        driver.rejections.report("pinning", f"`{_name_of(function)}` was asked to pin a tensor on a GPU")
    elif kwargs.get("pin_memory"):
        return pinned(driver, _run(driver, function, args, {**kwargs, "pin_memory": False}))
    if function in _FROM_DATA_BESIDE and device is None and first_block(args[:1]):
        device = args[0].device
    if (function in _FROM_DATA or function in _FROM_DATA_BESIDE) and (is_cuda(device) or device == CPU):
        return _from_data(function, args, kwargs, device)
    # Torch's Python functions pass the device on to native ones, and need to see it as it was given.
    if hasattr(function, "__code__") or not (is_cuda(device) or device == CPU):
        return function(*args, **kwargs)
    with scoped("target", target_on(driver, device, _name_of(function))):
        return function(*args, **{**kwargs, "device": CPU})


def _name_device(function: Callable[..., Any], args: Arguments, kwargs: Keywords) -> Any:
    first = [as_device(each) if isinstance(each, int) else each for each in args[:1]]
    result = function(*first, *args[1:], **kwargs)
    given = next(iter(first), kwargs.get("device"))
    if not is_cuda(given):
        return result
    # The very object is handed on, since that shows whether it came from a tensor.
    return given if function is torch.device else (given, *result[1:])


def _from_data(function: Callable[..., Any], args: Arguments, kwargs: Keywords, device: Any) -> Any:
    rest = {name: value for name, value in kwargs.items() if name not in ("device", "requires_grad")}
    with scoped("beside", ()), scoped("call", _name_of(function)):
        made = function(*args, **rest).to(device)
    return made.requires_grad_() if kwargs.get("requires_grad") else made


def _name_of(function: Any) -> str:
    owner = "Tensor" if hasattr(function, "__objclass__") else "torch"
    return f"{owner}.{getattr(function, '__name__', 'function')}"


def install(driver: Driver) -> None:
    @contextmanager
    def rewriting() -> Iterator[None]:
        # Has `torch.tensor(..., device=...)` move its result with an operator, where this mode is not there to help.
        torch._C._set_only_lift_cpu_tensors(True)
        with _Mode(driver):
            yield

    def run_backward(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A mode is lifted while it handles a call, and `backward` runs the job's hooks and recomputed layers."""
        root, selected = first_block(args[:1]), driver.thread.current
        # Autograd has a thread for each GPU, on which that GPU is the current one.
        driver.thread.current = root.index if root else selected
        try:
            with _Mode(driver):
                return run(*args, **kwargs)
        finally:
            driver.thread.current = selected

    driver.probe.operators.in_each_thread.append(rewriting)
    wrap(torch.autograd, "_engine_run_backward", run_backward)
    wrap(DeviceContext, "__torch_function__", partial(_apply_default_device, driver))


def _apply_default_device(
    driver: Driver, apply: Any, context: Any, function: Any, types: Any, args: Arguments = (), kwargs: Any = None
) -> Any:
    """The default device's mode may be above ours or beneath it, where ours has already let the call pass."""
    kwargs = kwargs or {}
    if is_cuda(context.device) and function in _FACTORIES and kwargs.get("device") is None:
        with torch._C.DisableTorchFunction(), scoped("in_function", True):
            return _call(driver, function, args, {**kwargs, "device": context.device})
    return apply(context, function, types, args, kwargs)
