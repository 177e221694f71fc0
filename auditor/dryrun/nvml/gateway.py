"""The one door to NVML. A query that fails costs its own figure and nothing else."""

import platform
from collections.abc import Callable
from typing import Any, TypeVar

from auditor.dryrun.nvml.process_lists import ListKind, running_processes
from auditor.model.gpu_recording import ComputeMode, GpuState, Holder, settle_empty_rows

T = TypeVar("T")

_COMPUTE_MODES: dict[int | None, ComputeMode] = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
_REASONS = {
    "NVMLError_LibraryNotFound": "no NVIDIA driver is installed (libnvidia-ml.so.1 was not found)",
    "NVMLError_DriverNotLoaded": "the NVIDIA driver is not loaded",
    "NVMLError_LibRmVersionMismatch": "the NVIDIA library and the kernel module differ in version",
    "NVMLError_Uninitialized": "NVML is not initialised",
    "NVMLError_NotSupported": "the driver does not support the query",
    "NVMLError_NoPermission": "the driver denied permission",
    "NVMLError_GpuIsLost": "the GPU has fallen off the bus",
    "NVMLError_FunctionNotFound": "the driver is too old for the query",
    "NVMLLibraryMismatchError": "the driver is too old for the query",
    "NVMLError_InsufficientSize": "the process list kept growing while it was read",
    "NVMLError_Unknown": "the driver reported an unknown error",
}
# A card or driver that lacks one of the secondary lists has no such processes.
_ABSENT = ("NVMLError_NotSupported", "NVMLError_FunctionNotFound")


class NvmlUnavailable(Exception):
    """Real GPUs cannot be used or read. The message is a clause that says why."""

    @property
    def reason(self) -> str:
        return str(self)


class Nvml:
    """An open connection to the driver."""

    def __init__(self) -> None:
        import pynvml

        self._api: Any = pynvml
        # The second is not an `NVMLError`.
        self._errors: tuple[type[Exception], ...] = (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError)
        try:
            pynvml.nvmlInit()
        except self._errors as error:
            raise NvmlUnavailable(_reason(error)) from error

    def __enter__(self) -> "Nvml":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._optional(self._api.nvmlShutdown)

    def read(self) -> list[GpuState]:
        """Every GPU on the machine, whatever `CUDA_VISIBLE_DEVICES` says. One in MIG mode appears as its slices."""
        try:
            count = self._count()
        except self._errors as error:
            raise NvmlUnavailable(_reason(error)) from error
        return settle_empty_rows([state for index in range(count) for state in self._card(index)])

    def _count(self) -> int:
        try:
            return int(self._api.nvmlDeviceGetCount())
        except self._api.NVMLError_Uninitialized:
            # Other code in this process shut NVML down once too often.
            self._api.nvmlInit()
            return int(self._api.nvmlDeviceGetCount())

    def _card(self, index: int) -> list[GpuState]:
        api = self._api
        try:
            handle = api.nvmlDeviceGetHandleByIndex(index)
        except self._errors as error:
            return [GpuState(index=index, unreadable=_reason(error))]
        current_mig_mode, _pending = self._optional(api.nvmlDeviceGetMigMode, handle) or (0, 0)
        if not current_mig_mode:
            return [self._state(index, handle)]
        slots = range(self._optional(api.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
        slices = [self._optional(api.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot) for slot in slots]
        states = [self._state(index, piece, mig_slice=True) for piece in slices if piece is not None]
        return states or [GpuState(index=index, unreadable="it is in MIG mode and shows no slice")]

    def _state(self, index: int, handle: object, *, mig_slice: bool = False) -> GpuState:
        api = self._api
        # The first version counts the driver's own reserve as used, which makes an idle card look busy.
        memory = self._optional(api.nvmlDeviceGetMemoryInfo, handle, api.nvmlMemory_v2) or self._optional(
            api.nvmlDeviceGetMemoryInfo, handle
        )
        pci = self._optional(api.nvmlDeviceGetPciInfo, handle)
        holders, unreadable = self._holders(handle)
        return GpuState(
            index=index,
            name=self._optional(api.nvmlDeviceGetName, handle),
            uuid=self._optional(api.nvmlDeviceGetUUID, handle),
            bus_id=pci.busId if pci else None,
            total_bytes=memory.total if memory else None,
            used_bytes=memory.used if memory else None,
            compute_mode=_COMPUTE_MODES.get(self._optional(api.nvmlDeviceGetComputeMode, handle)),
            mig_slice=mig_slice,
            holders=holders,
            unreadable=unreadable,
        )

    def _holders(self, handle: object) -> tuple[list[Holder], str | None]:
        holders: list[Holder] = []
        unreadable = None
        kinds: tuple[ListKind, ...] = ("Compute", "MPSCompute", "Graphics")
        for kind in kinds:
            try:
                listed = running_processes(self._api, handle, kind)
            except self._errors as error:
                if kind == "Compute" or (kind == "MPSCompute" and type(error).__name__ not in _ABSENT):
                    unreadable = unreadable or _reason(error)
                continue
            known = {holder.pid for holder in holders}
            holders += [Holder(pid, size, computes=kind != "Graphics") for pid, size in listed if pid not in known]
        if "microsoft" in platform.release().lower() and not any(holder.computes for holder in holders):
            unreadable = "WSL2 does not list GPU processes"
        return holders, unreadable

    def _optional(self, query: Callable[..., T], *arguments: object) -> T | None:
        try:
            return query(*arguments)
        except self._errors:
            return None


def _reason(error: Exception) -> str:
    return _REASONS.get(type(error).__name__) or f"the driver reported error {getattr(error, 'value', error)}"
