"""Makes a marked tensor say that it is on its GPU, and makes each move between devices a copy."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.overrides import handle_torch_function

from ..operators import Arguments, Keywords
from ..patching import wrap
from .driver import Driver
from .marks import CPU, Target, as_device, block_of, cuda_device, first_block, is_cuda, scoped, storages_of, thread

_Native = torch._C.TensorBase


def index_of(tensor: Any) -> int | None:
    """The GPU that the job takes a tensor to be on."""
    block = None if thread.bare else block_of(tensor)
    return block.index if block else None


def pinned(driver: Driver, tensor: Any) -> Any:
    driver.call("torch.Tensor.pin_memory")
    with torch._C.DisableTorchFunction():
        for storage in storages_of(tensor):
            storage._virtual_pinned = True
    return tensor


def install(driver: Driver) -> None:
    _answer("device", cuda_device)
    _answer("is_cuda", lambda index: True)
    _answer("is_cpu", lambda index: False)
    for name, method in (
        ("to", _to),
        ("cuda", _cuda),
        ("cpu", _cpu),
        ("type_as", _type_as),
        ("get_device", _get_device),
        ("pin_memory", _pin_memory),
        ("is_pinned", _is_pinned),
        ("numpy", _numpy),
        ("record_stream", lambda driver, tensor, stream: None),
    ):
        replace_method(name, partial(method, driver))
    wrap(torch._C, "_group_tensors_by_device_and_dtype", _group_by_device)
    torch.Tensor._make_wrapper_subclass = staticmethod(_make_wrapper)


def _answer(name: str, on_gpu: Callable[[int], Any]) -> None:
    native = getattr(_Native, name).__get__

    def read(tensor: Any) -> Any:
        index = index_of(tensor)
        with torch._C.DisableTorchFunction():
            return native(tensor) if index is None else on_gpu(index)

    setattr(torch.Tensor, name, property(read))


def replace_method(name: str, body: Callable[..., Any]) -> None:
    def method(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        overrides = type(tensor).__torch_function__ is not torch._C._disabled_torch_function_impl
        if type(tensor) is not torch.Tensor and overrides and torch._C._is_torch_function_enabled():
            return handle_torch_function(method, (tensor,), tensor, *args, **kwargs)
        # A mode would look the native method up by its name, and find this one again.
        with torch._C.DisableTorchFunction():
            return body(tensor, *args, **kwargs)

    method.__name__ = method.__qualname__ = name
    setattr(torch.Tensor, name, method)


def _to(driver: Driver, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    device, options = _read_arguments(args, kwargs)
    if is_cuda(device) or (device == CPU and not thread.bare):
        return move(driver, tensor, device, "Tensor.to", **options)
    return _Native.to(tensor, *args, **kwargs)


def _read_arguments(args: Arguments, kwargs: Keywords) -> tuple[Any, Keywords]:
    options = dict(kwargs)
    first = args[0] if args else options.pop("device", options.pop("other", None))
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
    target: Target = "host" if index is None else driver.use(index, thread.call or call)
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


def _get_device(driver: Driver, tensor: Any) -> int:
    index = index_of(tensor)
    return -1 if index is None else index


def _pin_memory(driver: Driver, tensor: Any, device: Any = None) -> Any:
    if block_of(tensor):
        raise RuntimeError(f"cannot pin '{tensor.type()}' only dense CPU tensors can be pinned")
    return tensor if _is_pinned(driver, tensor) else pinned(driver, tensor.clone())


def _is_pinned(driver: Driver, tensor: Any, device: Any = None) -> bool:
    return any(storage._virtual_pinned for storage in storages_of(tensor))


def _numpy(driver: Driver, tensor: Any, *, force: bool = False) -> Any:
    if index_of(tensor) is not None:
        if not force:
            driver.would_fail("a tensor on a GPU was converted to NumPy without `.cpu()`")
        tensor = _cpu(driver, tensor)
    return _Native.numpy(tensor, force=force)


def _group_by_device(group: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
    """The optimizers and gradient clipping take their devices from its keys."""
    groups = {}
    for (device, dtype), members in group(*args, **kwargs).items():
        block = first_block(members[0][0][:1])
        groups[cuda_device(block.index) if block else device, dtype] = members
    return groups


def _make_wrapper(*args: Any, **kwargs: Any) -> Any:
    """A wrapper that really claimed a GPU would send autograd to CUDA. Its inner tensors say where it is."""
    if is_cuda(as_device(kwargs.get("device"))):
        kwargs["device"] = CPU
    return _Native._make_wrapper_subclass(*args, **kwargs)
