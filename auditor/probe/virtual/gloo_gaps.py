"""What NCCL accepts and gloo does not: averages, stacked shapes, uneven lists and some data types."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from ..tracing.patching import call_edited
from .driver import Driver
from .marks import doubt, scoped
from .nccl import uses_nccl, wrap_collective
from .nccl_operands import check_collective

Call = dict[str, Any]
_GLOO_TYPES = {
    torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.int8, torch.uint8,
    torch.bool, torch.complex64, torch.complex128,
}  # fmt: skip


def install(driver: Driver) -> None:
    for names, adapt in (
        ("all_reduce reduce", _reduce_by_summing),
        ("broadcast", _broadcast_bytes),
        ("all_gather_into_tensor all_gather_single", _gather_flat),
        ("reduce_scatter_tensor reduce_scatter_single", _scatter_flat),
    ):
        for name in names.split():
            wrap_collective(name, partial(_adapted, adapt))
    for name, emulate in (
        ("all_gather", _all_gather),
        ("reduce_scatter", _reduce_scatter),
        ("all_to_all", _all_to_all),
    ):
        wrap_collective(name, partial(_emulated, driver, emulate))
    wrap_collective("batch_isend_irecv", _as_on_the_cpu)
    wrap_collective("_coalescing_manager", partial(_adapted, lambda call: call.update(device=None)))


def _adapted(adapt: Callable[[Call], None], collective: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    def edit(call: Call) -> None:
        if uses_nccl(call["group"]):
            # What is made here exists for gloo's sake, and would not be on a real GPU.
            with scoped("target", "host"), torch.no_grad():
                given = list(call.values())
                adapt(call)
                doubt(call.values(), unless_views_of=given)

    return call_edited(collective, edit, args, kwargs)


def _emulated(
    driver: Driver, emulate: Callable[..., Any], collective: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    call = inspect.signature(collective).bind(*args, **kwargs)
    call.apply_defaults()
    if not uses_nccl(call.arguments["group"]):
        return collective(*args, **kwargs)
    check_collective(driver, collective.__name__, call.arguments["group"], call.arguments.values())
    asynchronous = call.arguments.pop("async_op")
    with scoped("target", "host"), torch.no_grad():
        work = emulate(collective, *call.arguments.values())
        work.wait()
    return work if asynchronous else None


def _as_on_the_cpu(collective: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with scoped("bare", True):
        return collective(*args, **kwargs)


def _factor(call: Call) -> Any:
    """What to multiply each rank's share by, so that a sum gives the result. None if the operation is gloo's too."""
    operation = call["op"]
    kind = getattr(operation, "op", operation)
    if kind not in (dist.ReduceOp.AVG, dist.ReduceOp.PREMUL_SUM):
        return None
    call["op"] = dist.ReduceOp.SUM
    return 1 / dist.get_world_size(call["group"]) if kind == dist.ReduceOp.AVG else operation.__getstate__()[1]


def _reduce_by_summing(call: Call) -> None:
    if (factor := _factor(call)) is not None:
        # Through `data`, since a collective does not count as a change that autograd must object to.
        call["tensor"].data.copy_(call["tensor"] * factor)


def _sendable(tensor: Any) -> Any:
    return tensor if tensor.dtype in _GLOO_TYPES else tensor.view(-1).view(torch.uint8)


def _broadcast_bytes(call: Call) -> None:
    call["tensor"] = _sendable(call["tensor"])


def _gather_flat(call: Call) -> None:
    call["output_tensor"] = _sendable(call["output_tensor"].detach().view(-1))
    call["input_tensor"] = _sendable(call["input_tensor"].detach().reshape(-1))


def _scatter_flat(call: Call) -> None:
    factor, whole = _factor(call), call["input"].detach().reshape(-1)
    call["output"] = call["output"].detach().view(-1)
    call["input"] = whole if factor is None else (whole * factor).to(whole.dtype)


def _all_gather(all_gather: Callable[..., Any], outputs: list[Any], tensor: Any, group: Any) -> Any:
    if all(output.shape == tensor.shape for output in outputs) and tensor.dtype in _GLOO_TYPES:
        return all_gather(outputs, tensor, group, async_op=True)
    return _exchange(outputs, [tensor] * len(outputs), group)


def _all_to_all(all_to_all: object, outputs: list[Any], inputs: list[Any], group: Any) -> Any:
    return _exchange(outputs, inputs, group)


def _exchange(outputs: list[Any], inputs: list[Any], group: Any) -> Any:
    sent = [tensor.reshape(-1).contiguous().view(torch.uint8) for tensor in inputs]
    sizes = [output.nbytes for output in outputs]
    received = torch.empty(sum(sizes), dtype=torch.uint8)
    work = dist.all_to_all_single(received, torch.cat(sent), sizes, list(map(len, sent)), group, async_op=True)
    work.wait()
    for output, part in zip(outputs, received.split(sizes), strict=True):
        output.data.copy_(part.view(output.dtype).view(output.shape))
    return work


def _reduce_scatter(reduce_scatter: object, output: Any, inputs: list[Any], operation: Any, group: Any) -> Any:
    whole = torch.cat([tensor.reshape(-1) for tensor in inputs])
    work = dist.all_reduce(whole, operation, group, async_op=True)
    work.wait()
    output.data.copy_(whole.split([tensor.numel() for tensor in inputs])[dist.get_rank(group)].view(output.shape))
    return work
