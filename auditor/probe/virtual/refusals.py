"""The calls that need a real GPU. Each raises an error that names it, and the run ends as `unsupported`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch

from ..tracing.patching import wrap
from .driver import Driver

_GRAPHS = "it needs the graph of a real GPU"
_HANDLES = "it hands out a real GPU's memory or handles"
_KERNELS = "it compiles or runs native CUDA code"
# By their names under `torch`.
REFUSED = {
    "cuda.export_dot": _GRAPHS,
    "cuda.export_graph_data": _GRAPHS,
    "accelerator.Graph": _GRAPHS,
    "accelerator.get_device_capability": "the cards' data types are not modelled",
    "cuda.CUDAPluggableAllocator": _HANDLES,
    "cuda.change_current_allocator": _HANDLES,
    "cuda.caching_allocator_alloc": _HANDLES,
    "cuda.caching_allocator_delete": _HANDLES,
    "cuda.current_blas_handle": _HANDLES,
    "cuda.current_solver_handle": _HANDLES,
    "cuda.MemPool": _HANDLES,
    "cuda.MemPoolContext": _HANDLES,
    "cuda.use_mem_pool": _HANDLES,
    "cuda.ExternalStream": _HANDLES,
    "cuda.get_stream_from_external": _HANDLES,
    "cuda.GreenContext": _HANDLES,
    "cuda._compile_kernel": _KERNELS,
}


def install(driver: Driver) -> None:
    for name, why in REFUSED.items():
        *path, last = name.split(".")
        owner = reduce(lambda module, part: getattr(module, part, None), path, torch)
        refuse = partial(_refuse, driver, f"torch.{name}", why)
        # A class stays one, since libraries use it in annotations and subclass it.
        if isinstance(found := getattr(owner, last, None), type):
            found.__new__ = staticmethod(refuse)  # type: ignore[assignment,method-assign]
        elif found:
            wrap(owner, last, refuse)
    driver.probe.imports.after("torch.utils.cpp_extension", lambda module: _refuse_cuda_sources(driver, module))


def _refuse(driver: Driver, call: str, why: str, /, *args: Any, **kwargs: Any) -> None:
    driver.refuse(call, why)


def _refuse_cuda_sources(driver: Driver, cpp_extension: Any) -> None:
    def compile_for_cpu(compile: Callable[..., Any], name: str, sources: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("with_cuda") or any(str(source).endswith((".cu", ".cuh")) for source in sources):
            driver.refuse(f"torch.utils.cpp_extension.load({name!r})", _KERNELS)
        return compile(name, sources, *args, **kwargs)

    wrap(cpp_extension, "_jit_compile", compile_for_cpu)
