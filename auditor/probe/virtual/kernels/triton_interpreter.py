"""Interprets kernels that were defined for the compiler. `TRITON_INTERPRET` would slow each import of Triton."""

from __future__ import annotations

from types import MethodType
from typing import Any

import torch
import triton.language as tl
from triton.runtime import interpreter, jit

from ...tracing.samples import unobserved
from ..marks import mapped, scoped
from . import refuse


def _call_inside_kernel(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return interpreter.InterpretedFunction(function.fn)(*args, **kwargs)


def _bind_to_block(function: Any, owner: Any, kind: type | None = None) -> Any:
    """Some of them are also methods, as in `block.sum()`."""
    return MethodType(function, owner) if isinstance(owner, tl.tensor) else function


jit.JITFunction.__call__ = _call_inside_kernel
jit.JITFunction.__get__ = _bind_to_block
# The interpreter holds bf16 as integers, and would add and multiply those. So it is given fp32 throughout.
interpreter.InterpreterBuilder.get_bf16_ty = lambda builder: tl.float32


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
            refuse(kernel.__name__, f"Triton's interpreter could not run it ({_first_cause(error)!r})")
        for whole, wide in copies.values():
            whole.copy_(wide)


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__cause__) if error.__cause__ else error
