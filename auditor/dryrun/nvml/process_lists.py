"""Calls NVML's process lists in whichever version and layout the driver has.

The binding's own functions know one layout, have no first version, and give up when a list outgrows their buffer.
"""

import ctypes
from typing import Any, Literal

ListKind = Literal["Compute", "MPSCompute", "Graphics"]

ATTEMPTS = 5
# What the driver writes for a figure that it does not have.
NOT_AVAILABLE = 2**64 - 1


class _FirstLayout(ctypes.Structure):
    _fields_ = (("pid", ctypes.c_uint), ("memory", ctypes.c_ulonglong))


class _MigLayout(_FirstLayout):
    _fields_ = (("gpu_instance", ctypes.c_uint), ("compute_instance", ctypes.c_uint))  # type: ignore[assignment]


class _ProtectedMemoryLayout(_MigLayout):
    _fields_ = (("protected_memory", ctypes.c_ulonglong),)  # type: ignore[assignment]


def running_processes(pynvml: Any, handle: object, kind: ListKind) -> list[tuple[int, int | None]]:
    """Each listed PID with its bytes. Raises `NVMLError`."""
    function, layout = _newest_version(pynvml, kind)
    capacity = 16
    for _ in range(ATTEMPTS):
        entries, count = (layout * capacity)(), ctypes.c_uint(capacity)
        status = function(handle, ctypes.byref(count), entries)
        if status == pynvml.NVML_SUCCESS:
            return [(e.pid, None if e.memory == NOT_AVAILABLE else e.memory) for e in entries[: count.value]]
        if status != pynvml.NVML_ERROR_INSUFFICIENT_SIZE:
            break
        capacity = 2 * max(capacity, count.value)
    raise pynvml.NVMLError(status)


def _newest_version(pynvml: Any, kind: ListKind) -> tuple[Any, type[ctypes.Structure]]:
    library = pynvml.nvmlLib
    # Early 535 drivers widened version 3 without renaming it. These two symbols bracket those releases.
    widened = hasattr(library, "nvmlDeviceGetConfComputeMemSizeInfo") and not hasattr(
        library, "nvmlDeviceGetRunningProcessDetailList"
    )
    layouts = {"_v3": _ProtectedMemoryLayout if widened else _MigLayout, "_v2": _MigLayout, "": _FirstLayout}
    for suffix, layout in layouts.items():
        if function := getattr(library, f"nvmlDeviceGet{kind}RunningProcesses{suffix}", None):
            return function, layout
    raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
