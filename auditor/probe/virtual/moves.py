"""Moves between the host and the GPUs. Each is a copy, although both ends are in the same memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..tracing.operators import Arguments, Keywords
from .driver import Driver
from .marks import CPU, Target, as_device, block_of, cuda_device, is_cuda, known_device, scoped, target_on, thread
from .tensors import index_of, replace_method

_Native = torch._C.TensorBase


def install(driver: Driver) -> None:
    for name, method in (("to", _to), ("cuda", _cuda), ("cpu", _cpu), ("type_as", _type_as), ("numpy", _numpy)):
        replace_method(name, partial(method, driver))


def _to(driver: Driver, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    device, options = _read_arguments(args, kwargs)
    if is_cuda(device) or (device == CPU and not thread.bare):
        return move(driver, tensor, device, "Tensor.to", **options)
    return _Native.to(tensor, *args, **kwargs)


def _read_arguments(args: Arguments, kwargs: Keywords) -> tuple[Any, Keywords]:
    options = dict(kwargs)
    first = args[0] if args else options.pop("device", options.pop("tensor", None))
    if isinstance(first, torch.Tensor):
        return first.device, {"dtype": first.dtype, **dict(zip(("non_blocking", "copy"), args[1:])), **options}  # noqa: B905
    return as_device(first), {**dict(zip(("dtype", "non_blocking", "copy"), args[1:])), **options}  # noqa: B905


def _cuda(driver: Driver, tensor: Any, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    device = torch.device("cuda") if device is None else as_device(device)
    if not is_cuda(device):
        raise RuntimeError("Invalid device, must be cuda device")
    return move(driver, tensor, device, "Tensor.cuda", **options)


def _cpu(driver: Driver, tensor: Any, **options: Any) -> Any:
    return move(driver, tensor, CPU, "Tensor.cpu", **options)


def _type_as(driver: Driver, tensor: Any, other: Any) -> Any:
    return _to(driver, tensor, other)


def move(driver: Driver, tensor: Any, device: Any, call: str, **options: Any) -> Any:
    index = driver.checked(device.index) if is_cuda(device) else None
    block = block_of(tensor)
    if (block.index if block else None) == index:
        return _Native.to(tensor, CPU, **options)
    target = target_on(driver, device, thread.call or call)
    options["copy"] = True
    if tensor.requires_grad and torch.is_grad_enabled():
        # Torch sees no change of device, so it would leave the gradient where it is.
        home = cuda_device(block.index) if block else CPU
        return _Move.apply(tensor, partial(_copy, target, options), partial(move, driver, device=home, call=call))
    return _copy(target, options, tensor)


def _copy(target: Target, options: Keywords, tensor: Any) -> Any:
    with scoped("target", target):
        return _Native.to(tensor, CPU, **options)


class _Move(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: Any, there: Callable[[Any], Any], back: Callable[[Any], Any]) -> Any:
        return there(tensor)

    @staticmethod
    def setup_context(context: Any, inputs: Arguments, output: Any) -> None:
        context.back = inputs[2]

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, None, None]:
        with torch._C.DisableTorchFunction():
            return context.back(gradient), None, None


def _numpy(driver: Driver, tensor: Any, *, force: bool = False) -> Any:
    if index_of(tensor) is not None:
        if not force and known_device(tensor):
            driver.rejections.report("host", "a tensor on a GPU was converted to NumPy without `.cpu()`", TypeError)
        tensor = _cpu(driver, tensor)
    return _Native.numpy(tensor, force=force)
