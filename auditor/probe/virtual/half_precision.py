"""Computes half-precision operators in fp32 where the CPU has no kernel for them, or one that is many times slower.

Only the result is kept in half precision, so the job holds the same bytes as on a GPU.
"""

from __future__ import annotations

from typing import Any

import torch

from ..tracing.operators import Arguments, Keywords, Runner
from .driver import Driver
from .marks import first_block, tensors_in

_HALVES = (torch.float16, torch.bfloat16)
# Under `inference_mode` an operator arrives before it is decomposed, so the composite ones are listed too.
_SLOW_NAMES = (
    "mm addmm bmm baddbmm addbmm mv addmv linear matmul einsum _addmm_activation _grouped_mm convolution "
    "convolution_backward conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d "
    "scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu "
    "_scaled_dot_product_flash_attention_for_cpu_backward"
)
_NO_KERNEL = ("not implemented for 'Half'", "not implemented for 'BFloat16'", "Unsupported dtype")


def install(driver: Driver) -> None:
    packets = [getattr(torch.ops.aten, name) for name in _SLOW_NAMES.split() if hasattr(torch.ops.aten, name)]
    slow = {getattr(packet, name) for packet in packets for name in packet.overloads() if name in ("default", "input")}
    # Attention keeps its second result, the log of each row's sum, in fp32.
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default

    # With `out_dtype`, a product has a kernel for CUDA alone.
    products = [getattr(torch.ops.aten, name) for name in ("mm", "addmm", "bmm", "baddbmm")]
    plain = {getattr(each, name): each.default for each in products for name in each.overloads() if "dtype" in name}

    # Those that write into a given tensor, as chunked losses have them do.
    aten = torch.ops.aten
    writing = {aten.addmm_.default: aten.addmm.default, aten.baddbmm_.default: aten.baddbmm.default}
    writing |= {each.out: each.default for each in products}

    # Where each one's weight is. CUDA takes it in half precision beside statistics in fp32, and the CPU does not.
    norms = {torch.ops.aten.native_batch_norm.default: 1, torch.ops.aten.native_batch_norm_backward.default: 2}

    def widen(proceed: Runner, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
        if operator in plain and first_block(args):
            return _with_out_dtype(proceed, plain[operator], args, kwargs)
        if operator is torch.ops.aten.histc.default and not args[0].is_floating_point() and first_block(args):
            # Only CUDA counts integers, as Transformers has it do for experts.
            return proceed(operator, (args[0].double(), *args[1:]), kwargs).to(args[0].dtype)
        if (position := norms.get(operator)) and _has_half_weights(args[position : position + 4]) and first_block(args):
            args = (*args[:position], *_cast(args[position:], _HALVES, torch.float32))
        if operator in writing and (half := _half_among(args)) and _agree(args, half):
            options = dict(kwargs)
            if (out := options.pop("out", args[0])).dtype == half:
                result = _in_fp32(proceed, writing[operator], args, options)
                return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)
        if operator in slow and (half := _half_among(args)) and _agree(args, half):
            result = _in_fp32(proceed, operator, args, kwargs)
            return (result[0].to(half), result[1]) if operator is attention else _cast(result, (torch.float32,), half)
        try:
            return proceed(operator, args, kwargs)
        except RuntimeError as error:
            half = _half_among(args)
            if not half or not any(text in str(error) for text in _NO_KERNEL) or operator._schema.is_mutable:
                raise
        return _cast(_in_fp32(proceed, operator, args, kwargs), (torch.float32,), half)

    driver.probe.operators.add(widen)


def _with_out_dtype(proceed: Runner, product: Any, args: Arguments, kwargs: Keywords) -> Any:
    result = _in_fp32(proceed, product, args[:-1], {name: value for name, value in kwargs.items() if name != "out"})
    return (
        kwargs["out"].resize_(result.shape).copy_(result)
        if "out" in kwargs
        else _cast(result, (torch.float32,), args[-1])
    )


def _has_half_weights(weights_and_statistics: Arguments) -> bool:
    dtypes = [tensor.dtype for tensor in tensors_in(weights_and_statistics)]
    return torch.float32 in dtypes and dtypes[0] in _HALVES


def _agree(args: Arguments, half: Any) -> bool:
    """A mix of precisions is the job's own error, which torch is left to raise."""
    return all(tensor.dtype == half for tensor in tensors_in(args[:3]) if tensor.is_floating_point())


def _half_among(args: Arguments) -> Any:
    return next((tensor.dtype for tensor in tensors_in(args) if tensor.dtype in _HALVES), None)


def _in_fp32(proceed: Runner, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    widened = {name: _cast(value, _HALVES, torch.float32) for name, value in kwargs.items()}
    # A composite operator would otherwise be cast down again on its way to the kernel.
    with torch._C._DisableAutocast():
        return proceed(operator, _cast(args, _HALVES, torch.float32), widened)


def _cast(value: Any, sources: tuple[Any, ...], dtype: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch._C.TensorBase.to(value, dtype) if value.dtype in sources else value
    if type(value) in (list, tuple):
        return type(value)(_cast(each, sources, dtype) for each in value)
    return value
