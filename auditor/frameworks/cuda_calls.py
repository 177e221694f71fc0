"""What each torch call does to the CUDA driver, by version. The scan and the probe share this table.

It was read from torch's sources (`torch/cuda`, `torch/accelerator`, `c10/cuda`), releases 1.13 to 2.13, and assumes a
CUDA 12 build. Which runtime calls create a context rests on CUDA's documented behaviour, not on measurement.
"""

import re
from dataclasses import dataclass
from typing import Literal

from packaging.version import Version

MASK = "CUDA_VISIBLE_DEVICES"
NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"
# From this release on, importing DeepSpeed sets that variable before it looks for an accelerator.
DEEPSPEED_CHECKS_THROUGH_NVML = Version("0.19.3")
# The table's other functions of `torch.cuda` make `is_initialized()` true, if they do anything.
LEAVE_UNINITIALISED = ("torch.cuda.is_available", "torch.cuda.device_count", "torch.cuda.empty_cache")
# The calls with which libraries that have no stub prepare a rank, and select its device.
SELECTING_SETUPS = re.compile(
    r"megatron\..*\binitialize_megatron|mm\w+\..*\binit_dist|timm\..*\binit_distributed_device"
)

# `driver` freezes CUDA_VISIBLE_DEVICES and breaks fork, but takes no GPU memory. `context` takes hundreds of MiB.
Effect = Literal["nothing", "driver", "context"]
# The device is already the current one; the card is Ampere or later; the process has a context on any GPU;
# PYTORCH_NVML_BASED_CUDA_CHECK is set, as importing Lightning does.
Reprieve = Literal["current", "ampere", "any-context", "nvml-check"]
PIN_MEMORY = "torch.Tensor.pin_memory"


@dataclass(frozen=True)
class CudaCall:
    name: str
    effect: Effect
    # Whether the first argument names the device. Without one, the call acts on the thread's current device.
    takes_device: bool = False
    selects_device: bool = False
    # The first torch release that the row holds for. A later row for the same name replaces it.
    since: str = "0"
    # Set when the effect occurs on some cards or in some states only: a clause that says when.
    only: str | None = None
    # The state in which the effect is one step milder, for a run that can tell.
    unless: Reprieve | None = None


CUDA_CALLS = (
    CudaCall("torch.cuda.is_available", "driver"),
    CudaCall("torch.cuda.is_available", "driver", since="2.0", unless="nvml-check"),
    CudaCall("torch.cuda.device_count", "driver"),
    CudaCall("torch.cuda.device_count", "nothing", since="1.13"),
    CudaCall("torch.cuda.init", "driver"),
    CudaCall("torch.cuda.current_device", "driver"),
    CudaCall("torch.cuda.get_device_name", "driver", takes_device=True),
    CudaCall("torch.cuda.get_device_properties", "driver", takes_device=True),
    CudaCall("torch.cuda.get_device_capability", "driver", takes_device=True),
    CudaCall("torch.cuda.get_rng_state", "driver", takes_device=True),
    CudaCall("torch.cuda.get_rng_state_all", "driver"),
    CudaCall("torch.cuda.current_stream", "driver", takes_device=True),
    CudaCall("torch.cuda.default_stream", "driver", takes_device=True),
    CudaCall("torch.cuda.is_bf16_supported", "driver"),
    CudaCall(
        "torch.cuda.is_bf16_supported",
        "context",
        since="2.3",
        only="on GPUs older than Ampere (V100, T4)",
        unless="ampere",
    ),
    CudaCall("torch.cuda.set_device", "context", takes_device=True, selects_device=True),
    CudaCall("torch.cuda.set_device", "context", takes_device=True, selects_device=True, since="2.1", unless="current"),
    CudaCall("torch.cuda.set_device", "context", takes_device=True, selects_device=True, since="2.8"),
    # The two scopes act when they are entered.
    CudaCall("torch.cuda.device", "context", takes_device=True, unless="current"),
    CudaCall("torch.accelerator.device_index", "context", takes_device=True, unless="current"),
    CudaCall("torch.cuda.synchronize", "context", takes_device=True),
    CudaCall("torch.cuda.mem_get_info", "context", takes_device=True),
    CudaCall("torch.cuda.Stream", "context", takes_device=True),
    CudaCall("torch.cuda.Event.record", "context"),
    CudaCall("torch.cuda.empty_cache", "nothing"),
    CudaCall("torch.cuda.manual_seed", "nothing"),
    CudaCall("torch.cuda.manual_seed_all", "nothing"),
    CudaCall("torch.cuda.memory_allocated", "nothing", takes_device=True),
    CudaCall("torch.cuda.memory_reserved", "nothing", takes_device=True),
    CudaCall("torch.cuda.memory_stats", "nothing", takes_device=True),
    CudaCall("torch.accelerator.is_available", "driver", unless="nvml-check"),
    CudaCall("torch.accelerator.device_count", "nothing"),
    CudaCall("torch.accelerator.current_device_index", "driver"),
    CudaCall("torch.accelerator.set_device_index", "context", takes_device=True, selects_device=True, unless="current"),
    CudaCall("torch.accelerator.synchronize", "context", takes_device=True),
    CudaCall("torch.accelerator.get_memory_info", "context", takes_device=True),
    CudaCall(PIN_MEMORY, "context", only="if the process has no CUDA context yet", unless="any-context"),
    # For NCCL groups. The device is `device_id`, or the first of a barrier's `device_ids`.
    CudaCall("torch.distributed.init_process_group", "context", takes_device=True, since="2.3"),
    CudaCall("torch.distributed.barrier", "context"),
    CudaCall("torch.distributed.barrier", "context", takes_device=True, since="2.7.1"),
)


def cuda_calls(torch_version: str) -> dict[str, CudaCall]:
    """The rows that hold for one torch release, by name."""
    release = Version(Version(torch_version).base_version)
    return {call.name: call for call in CUDA_CALLS if Version(call.since) <= release}
