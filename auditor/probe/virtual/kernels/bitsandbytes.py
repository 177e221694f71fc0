"""Runs bitsandbytes on the kernels that it has for the CPU. Its Python still takes the paths for CUDA."""

from __future__ import annotations

import sys
from typing import Any

import torch

from ...tracing.operators import Arguments, Keywords, Runner
from ...tracing.patching import provide, wrap
from ..driver import Driver
from ..marks import first_block
from . import stand_in


def install(driver: Driver) -> None:
    # With no GPU described, it loads its library for the CPU.
    provide(sys.modules["bitsandbytes.cuda_specs"], get_cuda_specs=lambda: None)
    driver.probe.operators.add(_name_kernels)
    driver.probe.imports.after(
        "bitsandbytes.optim.optimizer", lambda module: wrap(module.Optimizer8bit, "get_state_buffer", _unpaged)
    )


def _name_kernels(proceed: Runner, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    if getattr(operator, "namespace", None) == "bitsandbytes" and first_block(args):
        stand_in("bitsandbytes", "its own kernels for the CPU, and no paging")
    return proceed(operator, args, kwargs)


def _unpaged(allocate: object, optimizer: Any, p: Any, dtype: Any = torch.float32) -> Any:
    return torch.zeros_like(p, dtype=dtype)
