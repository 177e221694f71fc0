"""Stand-ins for the native calls behind `torch.cuda` and `torch.accelerator` that count, describe and select GPUs."""

from __future__ import annotations

import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from ..shared_names import NO_GPUS
from ..tracing.patching import provide, provide_inert, wrap
from .driver import Driver
from .mask import uuid_of

# Libraries parse these, so a CPU build needs them too.
_CUDA_VERSION = "12.8"
_CUDA_VERSION_NUMBER = 12080


class _Properties(SimpleNamespace):
    def __repr__(self) -> str:
        return f"_CudaDeviceProperties(name={self.name!r}, major={self.major}, minor={self.minor})"


def install(driver: Driver) -> None:
    def count() -> int:
        driver.start()
        return len(driver.visible)

    def initialise() -> None:
        if not count():
            raise RuntimeError(NO_GPUS)

    def exchange(index: int) -> int:
        if index < 0:
            return -1
        before = driver.thread.current
        driver.select(index, lasting=False)
        return before

    def select(index: int) -> None:
        if index >= 0:
            driver.select(index)

    provide(
        torch._C,
        _cuda_init=initialise,
        _cuda_getDeviceCount=count,
        _cuda_getDevice=lambda: driver.checked(None),
        _cuda_setDevice=select,
        _cuda_exchangeDevice=exchange,
        _cuda_maybeExchangeDevice=exchange,
        _cuda_hasPrimaryContext=driver.has_context,
        _cuda_isInBadFork=lambda: driver.in_bad_fork,
        _cuda_getArchFlags=lambda: None,
        _cuda_getCompiledVersion=lambda: _CUDA_VERSION_NUMBER,
        _cuda_canDeviceAccessPeer=lambda index, peer: index != peer,
        _cuda_get_sync_debug_mode=lambda: 0,
        _get_accelerator=lambda check=False: torch.device("cuda"),
        _accelerator_getAccelerator=lambda: torch.device("cuda"),
        _accelerator_deviceCount=count,
        _accelerator_getDeviceIndex=lambda: driver.checked(None),
        _accelerator_setDeviceIndex=select,
        _accelerator_exchangeDevice=exchange,
        _accelerator_maybeExchangeDevice=exchange,
        _accelerator_hooks_device_count=count,
        _accelerator_hooks_get_current_device=lambda: driver.checked(None),
        _accelerator_hooks_set_current_device=select,
        _accelerator_hooks_exchange_device=exchange,
        _accelerator_hooks_maybe_exchange_device=exchange,
    )
    provide_inert(
        torch._C,
        "_cuda_synchronize _cuda_sleep _cuda_set_sync_debug_mode _cuda_clearCublasWorkspaces "
        "_accelerator_synchronizeDevice",
    )
    provide(
        torch.cuda,
        _is_in_bad_fork=lambda: driver.in_bad_fork,
        _exchange_device=exchange,
        _maybe_exchange_device=exchange,
        _device_count_nvml=lambda: len(driver.visible),
        _get_device_properties=lambda index: _properties(driver, index),
    )
    for sensor in ("utilization", "memory_usage", "temperature", "power_draw", "clock_rate"):
        provide(torch.cuda, **{sensor: lambda device=None: 0})
    torch.cuda._CudaDeviceProperties = _Properties
    torch.version.cuda = torch.version.cuda or _CUDA_VERSION
    wrap(threading.Thread, "start", lambda start, thread: _note_start(driver, start, thread))


def _properties(driver: Driver, index: int) -> _Properties:
    card, gpu = driver.card, driver.visible[index]
    return _Properties(
        name=card["name"],
        major=card["capability"][0],
        minor=card["capability"][1],
        total_memory=card["total_bytes"],
        multi_processor_count=card["multiprocessors"],
        memory_clock_rate=card["memory_mhz"] * 1000,
        memory_bus_width=card["bus_bits"],
        clock_rate=1_410_000,
        uuid=uuid_of(gpu),
        pci_domain_id=0,
        pci_bus_id=gpu + 1,
        pci_device_id=0,
        is_integrated=0,
        is_multi_gpu_board=0,
        gcnArchName=card["name"],
        warp_size=32,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65_536,
        shared_memory_per_block=49_152,
        shared_memory_per_block_optin=65_536,
        shared_memory_per_multiprocessor=65_536,
        L2_cache_size=4 << 20,
    )


def _note_start(driver: Driver, start: Callable[..., None], thread: Any) -> None:
    """A library's thread has none of the project's frames, so the line that started it is the only lead."""
    inherited = getattr(threading.current_thread(), "_audit_started_at", [])
    thread._audit_started_at = [*inherited, *driver.probe.files.stack()]
    start(thread)
