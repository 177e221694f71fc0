"""Collectives among ranks that are all the same as this one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from ..collectives.schemas import meaning_of
from ..tracing.operators import Arguments, Keywords, Runner
from ..virtual.driver import Driver
from ..virtual.marks import mapped, tensors_in
from .ledger import LEDGER
from .shapes import Layout, forecast
from .storages import blank, is_hollow, storage_of


def install(driver: Driver) -> None:
    driver.probe.operators.add(_run)


def _run(proceed: Runner, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    meaning = meaning_of(operator)
    if meaning is None:
        # A meta kernel would make a new tensor.
        return (
            args[0] if getattr(operator, "__name__", "") == "wait_tensor.default" else proceed(operator, args, kwargs)
        )
    if meaning.operation in ("send", "recv"):
        LEDGER.doubt("The ranks send to one another, so they may differ. The figures are those of the first rank.")
    if operator.namespace != "c10d":
        return _functional(proceed, meaning.operation, operator, args, kwargs)
    named = dict(zip((argument.name for argument in operator._schema.arguments), args, strict=False))
    group = dist.ProcessGroup.unbox(named["process_group"])
    if meaning.operation in ("all_gather", "gather", "reduce_scatter", "scatter", "all_to_all"):
        for target, source in _routes(meaning.operation, args[0], args[1], group):
            _carry(target, source)
    if "reduce_op" in named and named["reduce_op"].op() == int(dist.ReduceOp.SUM):
        _add_peers(tensors_in(args[:1]), group.size())
    return _finished(operator, args[0])


def _routes(operation: str, outputs: Any, inputs: Any, group: Any) -> Iterator[tuple[Any, Any]]:
    """Each output, or share of one, with what it receives."""
    outputs, inputs = ([each] if isinstance(each, torch.Tensor) else each for each in (outputs, inputs))
    # Only the root of a gather has outputs, and only that of a scatter inputs.
    for output, given in zip(outputs, inputs, strict=False):
        if operation == "all_to_all":
            yield output, given
        elif operation.endswith("gather"):
            yield from ((share, given) for share in _shares(output, group.size()))
        else:
            shares = _shares(given, group.size())
            yield output, shares[group.rank() % len(shares)]


def _shares(whole: Any, ranks: int) -> list[Any]:
    if isinstance(whole, list):
        return whole
    return [whole] if is_hollow(whole) or not whole.numel() else list(whole.reshape(-1).chunk(ranks))


def _carry(target: Any, source: Any) -> None:
    if is_hollow(target):
        return
    if is_hollow(source) or (target.numel(), target.dtype) != (source.numel(), source.dtype):
        storage_of(target.zero_())._guess = "values"
    elif target.data_ptr() != source.data_ptr():
        target.copy_(source.reshape(target.shape))
        storage_of(target)._guess = storage_of(source)._guess


def _add_peers(tensors: list[Any], ranks: int) -> None:
    for tensor in tensors:
        if tensor.layout is torch.strided and tensor.dtype != torch.bool and not is_hollow(tensor):
            tensor.mul_(ranks)


def _finished(operator: Any, outputs: Any) -> Any:
    """The fake backend's own work holds no result, and DDP reads its buckets from there."""
    if not operator._schema.returns:
        return None
    future = torch.futures.Future()
    future.set_result(tensors_in((outputs,)))
    work = torch._C._distributed_c10d._create_work_from_future(future).boxed()
    return work if len(operator._schema.returns) == 1 else (outputs, work)


def _functional(proceed: Runner, operation: str, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    """DTensor's collectives. Their results are new tensors, unless the schema says otherwise."""
    if operator._schema.is_mutable:
        return kwargs.get("out", args[0])
    if operation in ("all_reduce", "broadcast"):
        return mapped(lambda tensor: proceed(torch.ops.aten.clone.default, (tensor,), {}), args[0])
    expected = forecast(operator, args, kwargs, takes_device=False)
    if isinstance(expected, Exception):
        raise expected
    return mapped(lambda each: blank(each.shape, each.strides, each.dtype, "values"), expected.result, Layout)
