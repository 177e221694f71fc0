"""Answers the job's questions about GPU memory. Nothing is cached, so what is reserved equals what is allocated."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch

from ..tracing.patching import provide, provide_inert
from .driver import Driver

_BYTES = ("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes")
_UNCOUNTED = ("allocation", "segment", "active", "inactive_split", "inactive_split_bytes")
_EVENTS = ("num_alloc_retries", "num_ooms", "num_sync_all_streams", "num_device_alloc", "num_device_free")
_ZERO = {"current": 0, "peak": 0, "allocated": 0, "freed": 0}


def install(driver: Driver) -> None:
    fractions: dict[int, float] = {}

    def statistics(index: int) -> dict[str, Any]:
        meter = driver.meter(index)
        current, ever = meter.allocated, meter.ever_allocated
        counted = {"current": current, "peak": meter.peak, "allocated": ever, "freed": ever - current}
        return {
            **{name: {"all": counted, "large_pool": counted, "small_pool": _ZERO} for name in _BYTES},
            **{name: dict.fromkeys(("all", "large_pool", "small_pool"), _ZERO) for name in _UNCOUNTED},
            **dict.fromkeys(_EVENTS, 0),
            **dict.fromkeys(("oversize_allocations", "oversize_segments"), _ZERO),
            "max_split_size": -1,
        }

    def reset_peak(index: int) -> None:
        meter = driver.meter(index)
        meter.peak = meter.allocated

    def reset_accumulated(index: int) -> None:
        meter = driver.meter(index)
        meter.ever_allocated = meter.allocated

    def free_and_total(index: int) -> tuple[int, int]:
        total = driver.card["total_bytes"]
        return max(0, total - driver.meter(index).allocated), total

    provide(
        torch._C,
        _cuda_memoryStats=statistics,
        _cuda_resetPeakMemoryStats=reset_peak,
        _cuda_resetAccumulatedMemoryStats=reset_accumulated,
        _cuda_hostMemoryStats=dict,
        _cuda_memorySnapshot=lambda *args: {"segments": [], "device_traces": []},
        _cuda_getAllocatorBackend=lambda: "native",
        _cuda_cudaCachingAllocator_is_enabled=lambda: True,
        _cuda_setMemoryFraction=lambda fraction, index: fractions.update({index: fraction}),
        _cuda_getMemoryFraction=lambda index: fractions.get(index, 1.0),
        _accelerator_isAllocatorInitialized=torch.cuda.is_initialized,
        _accelerator_getDeviceStats=statistics,
        _accelerator_resetPeakStats=reset_peak,
        _accelerator_resetAccumulatedStats=reset_accumulated,
        _accelerator_getMemoryInfo=free_and_total,
    )
    provide_inert(
        torch._C,
        "_cuda_emptyCache _cuda_ipc_collect _cuda_resetAccumulatedHostMemoryStats _cuda_resetPeakHostMemoryStats "
        "_cuda_cudaCachingAllocator_enable _cuda_cudaCachingAllocator_set_allocator_settings "
        "_cuda_record_memory_history _cuda_record_memory_history_legacy _cuda_attach_out_of_memory_observer "
        "_host_emptyCache _accelerator_emptyCache _accelerator_emptyHostCache",
    )
    provide(
        torch.cuda,
        device_memory_used=lambda device=None: torch.cuda.memory_allocated(device),
        list_gpu_processes=lambda device=None: "The GPUs are simulated.",
    )
    torch.cuda._cudart = SimpleNamespace(
        cudaMemGetInfo=free_and_total,
        cudaError=SimpleNamespace(success=0),
        **dict.fromkeys(
            ("cudaProfilerStart", "cudaProfilerStop", "cudaHostRegister", "cudaHostUnregister"), lambda *args: 0
        ),
    )
