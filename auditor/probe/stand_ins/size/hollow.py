"""In a trial, every tensor is on the CPU, and a large one has a shape but takes no RAM and no arithmetic.

On the meta device a constructor could not read its small tensors, and a forward pass could not route to experts.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import torch

from ...estimate.shapes import Layout, forecast
from ...estimate.storages import blank
from ...state import Probe
from ...tracing.operators import Arguments, Keywords, Runner
from ...virtual.marks import CPU, mapped, tensors_in
from .trials import give_up

_LEAST_LARGE = 1 << 14


def install(probe: Probe) -> None:
    # OpenMP's threads do not survive a fork.
    torch.set_num_threads(1)
    if probe.orders.backend == "virtual":
        torch.cuda._is_in_bad_fork = lambda: False
    elif probe.orders.backend == "nvml":
        torch.cuda._lazy_init = give_up
    if zero := sys.modules.get("deepspeed.runtime.zero.partition_parameters"):
        zero.shutdown_init_context()
    probe.operators.add(_run)


def _run(proceed: Runner, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    if "c10d" in operator.namespace:
        give_up()
    kwargs = {**kwargs, "device": CPU, "pin_memory": None} if "device" in kwargs else kwargs
    if operator.is_view or not _is_large(args):
        return operator(*args, **kwargs)
    if (
        operator._schema.is_mutable
        and operator._schema.name.endswith("_")
        and torch.Tag.inplace_view not in operator.tags
    ):
        return args[0]
    known = forecast(operator, args, kwargs, takes_device="device" in kwargs)
    if isinstance(known, Exception) or operator._schema.is_mutable:
        return operator(*args, **kwargs)
    return mapped(lambda each: blank(each.shape, each.strides, each.dtype, ""), known.result, Layout)


def _is_large(args: Arguments) -> bool:
    """Whether an operand is, or the size that a factory is asked for."""
    sizes = [each for each in args[:3] if isinstance(each, list) and all(type(size) is int for size in each)]
    return any(math.prod(shape) >= _LEAST_LARGE for shape in (*sizes, *(each.shape for each in tensors_in(args))))
