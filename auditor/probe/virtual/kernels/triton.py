"""Gives each launch of a Triton kernel to Triton's own interpreter, and answers what jobs ask of its driver."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from ...tracing.patching import edit_arguments, provide, wrap
from ..driver import Driver
from ..graphs import launch
from . import is_estimate, refuse, stand_in

# The interpreter lacks CUDA's library of mathematics. Torch has these under the same names.
_LIBDEVICE = "acos asin atan atan2 cos cosh erf exp exp2 expm1 log log1p log2 pow rsqrt sin sinh sqrt tan tanh"


def install(driver: Driver) -> None:
    wrap(sys.modules["triton.runtime.jit"].JITFunction, "run", _run)
    wrap(sys.modules["triton.runtime.driver"], "_create_driver", _driver)
    edit_arguments(sys.modules["triton.runtime.autotuner"].Autotuner, "__init__", _tune_nothing)
    functions = {name: partial(_libdevice, name) for name in _LIBDEVICE.split()}
    driver.probe.imports.after("triton.language.extra.libdevice", lambda module: provide(module, **functions))


def _run(compiled: object, kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
    if is_estimate():
        refuse(kernel.__name__, "it is a Triton kernel")
    if warmup:
        refuse(kernel.__name__, "the job asks for this Triton kernel's compiled code")
    stand_in(kernel.__name__, "Triton's interpreter")
    from .triton_interpreter import interpret

    launch(partial(interpret, kernel, grid), args, kwargs)


def _libdevice(name: str, /, *operands: Any) -> Any:
    from .triton_interpreter import elementwise

    return elementwise(name, *operands)


def _tune_nothing(arguments: dict[str, Any]) -> None:
    """Every configuration takes no time, so the first one wins."""
    ours = {"do_bench": lambda *args, **kwargs: [0.0] * 3, "cache_results": False}
    arguments.update({name: ours[name] for name in ours if name in arguments})


def _driver(create: Callable[[], Any]) -> Any:
    def target() -> Any:
        major, minor = torch.cuda.get_device_capability()
        return importlib.import_module("triton.backends.compiler").GPUTarget("cuda", 10 * major + minor, 32)

    def properties(index: int) -> dict[str, int]:
        card = torch.cuda.get_device_properties(index)
        return {
            "max_shared_mem": card.shared_memory_per_block_optin,
            "max_num_regs": card.regs_per_multiprocessor,
            "multiprocessor_count": card.multi_processor_count,
            "warpSize": card.warp_size,
        }

    return _Driver(
        get_current_target=target,
        get_current_device=torch.cuda.current_device,
        get_active_torch_device=lambda: torch.device("cuda", torch.cuda.current_device()),
        utils=_Driver(get_device_properties=properties),
    )


class _Driver(SimpleNamespace):
    """A class of the simulation's own, so that a missing attribute is not laid to the job."""
