"""Knows which line made each live tensor storage, including those that only an autograd graph keeps."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from .frames import PROBE_FOLDER, Line
from .operators import Arguments, Keywords, Runner
from .state import Probe

_FEWEST_BETWEEN_SWEEPS = 4096
_CONCATENATIONS = ("cat", "concat", "concatenate", "hstack", "vstack")


class Origin(NamedTuple):
    at: Line
    step: int


class StorageLedger:
    """Holds weak references, so it keeps no data alive, and no address is reused while it is listed."""

    def __init__(self, probe: Probe, torch: Any) -> None:
        self._probe = probe
        self._torch = torch
        self._plumbing = (PROBE_FOLDER, os.path.dirname(torch.__file__) + os.sep, "<")
        self._origins: dict[int, Origin] = {}
        self._sweep_at = _FEWEST_BETWEEN_SWEEPS
        self._concatenations = {getattr(torch.ops.aten, name).default for name in _CONCATENATIONS}
        # The lines that concatenated onto what they had made in an earlier step.
        self.self_extending: set[Line] = set()

    def storage_of(self, tensor: Any) -> Any:
        """None for a tensor with no memory of its own to count: meta, sparse, or a wrapper of unknown kind."""
        torch = self._torch
        if type(tensor) is not torch.Tensor:
            # A DTensor's memory is its local shard's.
            tensor = getattr(tensor, "_local_tensor", tensor)
            if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
                return None
        try:
            with torch._C.DisableTorchFunction():
                storage = tensor.untyped_storage()
            return storage if storage.data_ptr() else None
        except RuntimeError:
            return None

    def origin_of(self, storage: Any) -> Origin | None:
        return self._origins.get(storage._cdata)

    def record(self, operator: Any, args: tuple[Any, ...], result: Any) -> None:
        at = None
        for output in result if isinstance(result, (tuple, list)) else (result,):
            if isinstance(output, self._torch.Tensor):
                storage = self.storage_of(output)
                if storage is not None and storage._cdata not in self._origins:
                    at = at or self._calling_line()
                    self._origins[storage._weak_ref()] = Origin(at, self._probe.step)
        if at and operator in self._concatenations and self._extends(at, args[0]):
            self.self_extending.add(at)
        if len(self._origins) > self._sweep_at:
            self._sweep()

    def live(self) -> Iterator[tuple[Origin, int]]:
        """Sizes are read now, because FSDP frees a storage by resizing it."""
        self._sweep()
        for address, origin in list(self._origins.items()):
            storage = self._torch.UntypedStorage._new_with_weak_ptr(address)
            if storage is not None and storage.nbytes():
                yield origin, storage.nbytes()

    def _extends(self, at: Line, inputs: Any) -> bool:
        storages = [storage for storage in map(self.storage_of, inputs) if storage is not None]
        origins = filter(None, map(self.origin_of, storages))
        return any(origin.at == at and origin.step < self._probe.step for origin in origins)

    def _sweep(self) -> None:
        kind = self._torch.UntypedStorage
        for address in list(self._origins):
            # Autograd's device threads sweep too, and a reference must be freed once.
            if address in self._origins and kind._expired(address) and self._origins.pop(address, None):
                kind._free_weak_ref(address)
        self._sweep_at = 2 * len(self._origins) + _FEWEST_BETWEEN_SWEEPS

    def _calling_line(self) -> Line:
        """The project's innermost line, else a library's: a spawned Lightning rank has none of the project's."""
        path_of = self._probe.files.path_of
        library = None
        frame: FrameType | None = sys._getframe(2)
        while frame is not None:
            filename = frame.f_code.co_filename
            if path := path_of(filename):
                return path, frame.f_lineno or 1
            if library is None and not filename.startswith(self._plumbing):
                library = filename, frame.f_lineno or 1
            frame = frame.f_back
        return library or (self._torch.__file__, 1)


def track_storages(probe: Probe, torch: Any) -> StorageLedger:
    ledger = StorageLedger(probe, torch)

    def record(proceed: Runner, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
        result = proceed(operator, args, kwargs)
        try:
            ledger.record(operator, args, result)
        except Exception as error:
            probe.journal.note(f"The probe could not trace some tensors: {type(error).__name__}: {error}")
        return result

    probe.operators.add(record)
    return ledger
