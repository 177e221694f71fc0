"""Virtual CUDA. Tensors stay on the CPU, their storages carry a GPU's number, and Python code sees `cuda:N`.

Torch's own Python runs unchanged wherever it can, over stand-ins for its native calls. Each surface that is patched
has a module here with an `install(driver)`.
"""

from __future__ import annotations

import importlib
from collections.abc import Container
from functools import partial

from ..state import Probe
from . import kernels
from .driver import Driver
from .mask import hide_real_gpus

# `calls` wraps what the ones before it define. Operator layers run innermost first.
TORCH_SURFACES = (
    "devices", "memory", "generators", "streams", "graphs", "calls", "backends", "refusals", "half_precision",
    "batch_norm", "placement", "functions", "tensors", "moves", "pinning", "storages", "legacy_types", "autocast",
    "scripting", "dlpack", "sharing", "nccl", "nccl_operands", "gloo_gaps", "data_parallel",
)  # fmt: skip
# Each with the module after whose import it is installed.
LIBRARY_SURFACES = {
    "deepspeed_ops": "deepspeed.ops.op_builder.builder",
    "kernels.availability": "transformers.utils.import_utils",
    "kernels.transformers": "transformers.modeling_utils",
    "kernels.flex": "torch.nn.attention.flex_attention",
    "kernels.varlen": "torch.nn.attention.varlen",
    "kernels.triton": "triton.runtime",
    "kernels.liger": "liger_kernel",
    "kernels.bitsandbytes": "bitsandbytes.cuda_specs",
}


def install(probe: Probe) -> None:
    if probe.orders.backend == "virtual":
        install_surfaces(probe, surfaces())


def surfaces(without: Container[str] = ()) -> dict[str, str]:
    """By their full names, in order."""
    every = {**dict.fromkeys(TORCH_SURFACES, "torch"), **LIBRARY_SURFACES}
    return {f"{__name__}.{name}": module for name, module in every.items() if name not in without}


def install_surfaces(probe: Probe, wanted: dict[str, str]) -> None:
    hide_real_gpus()
    driver = Driver(probe)
    kernels.install(driver)
    for surface, module in wanted.items():
        probe.imports.after(module, partial(_install_surface, driver, surface))


def _install_surface(driver: Driver, surface: str, imported: object) -> None:
    try:
        importlib.import_module(surface).install(driver)
    except Exception as error:
        name = surface.rpartition(".")[2]
        driver.probe.journal.write("cuda-broken", surface=name, error=f"{type(error).__name__}: {error}")
