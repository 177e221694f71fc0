"""Interprets kernels that were defined for the compiler. `TRITON_INTERPRET` would slow each import of Triton."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
import triton.language as tl
from triton.runtime import interpreter, jit

from ...tracing.patching import wrap
from ...tracing.samples import unobserved
from ..marks import mapped, scoped
from . import refuse


def _call_inside_kernel(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return interpreter.InterpretedFunction(function.fn)(*args, **kwargs)


def _bind_to_block(function: Any, owner: Any, kind: type | None = None) -> Any:
    """Some of them are also methods, as in `block.sum()`."""
    return MethodType(function, owner) if isinstance(owner, tl.tensor) else function


def _reduced(to_tensor: Callable[..., Any], reduction: Any, numbers: Any, dtype: Any) -> Any:
    return to_tensor(reduction, numbers, tl.float32 if dtype == tl.bfloat16 else dtype)


jit.JITFunction.__call__ = _call_inside_kernel
jit.JITFunction.__get__ = _bind_to_block
# The interpreter holds bf16 as integers, and would add and multiply those. So it is given fp32 throughout.
interpreter.InterpreterBuilder.get_bf16_ty = lambda builder: tl.float32
interpreter.InterpreterBuilder.get_bf16 = interpreter.InterpreterBuilder.get_fp32
wrap(interpreter.ReduceScanOpInterface, "to_tensor", _reduced)


def interpret(kernel: Any, grid: Any, /, *args: Any, **kwargs: Any) -> None:
    # By storage, which arguments may share: all of it in bf16, and in fp32.
    copies: dict[Any, tuple[Any, Any]] = {}

    def widened(tensor: Any) -> Any:
        if tensor.dtype != torch.bfloat16:
            return tensor.detach()
        if (storage := tensor.untyped_storage()) not in copies:
            whole = torch.empty(0, dtype=tensor.dtype, device="cpu").set_(storage)
            copies[storage] = whole, whole.float()
        return copies[storage][1].as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    with unobserved(), scoped("bare", True):
        args, kwargs = mapped(widened, (args, kwargs))
        try:
            interpreter.InterpretedFunction(kernel.fn).run(*args, grid=grid, warmup=False, **kwargs)
        except interpreter.InterpreterError as error:
            refuse(kernel.__name__, f"Triton's interpreter failed on it ({_first_cause(error)!r})")
        for whole, wide in copies.values():
            whole.copy_(wide)


def elementwise(name: str, /, *operands: Any) -> Any:
    """One of torch's functions, on the numbers of a block."""
    blocks = [each for each in operands if isinstance(each, tl.tensor)]
    numbers = [each.handle.data if isinstance(each, tl.tensor) else getattr(each, "value", each) for each in operands]
    result = getattr(torch, name)(*(torch.tensor(each, device="cpu") for each in numbers)).numpy()
    handle = blocks[0].handle
    return tl.tensor(interpreter.TensorHandle(result.astype(handle.data.dtype), handle.dtype), blocks[0].type)


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__cause__) if error.__cause__ else error
