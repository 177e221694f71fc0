"""Finds the call that opens each CUDA context of this process, and each device's peak of allocated bytes.

Almost any torch call can open a context, so nothing of torch's is wrapped. Once the job has initialised CUDA, a profile
function asks the driver which contexts exist before and after each call into torch's native code. Until then nothing is
asked, because asking would start the driver.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import reduce, wraps
from types import CodeType, FrameType
from typing import Any

Emit = Callable[..., None]

_ENVIRONMENT = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")


class _ThreadState(threading.local):
    def __init__(self) -> None:
        # For each native call in progress, the devices that had no context when it began.
        self.calls: list[frozenset[int]] = []
        # The same for the call that initialised CUDA, which began before the profile function was set.
        self.before_init: frozenset[int] | None = None


class _Watcher:
    def __init__(self, torch: Any, emit: Emit, table: Iterable[Mapping[str, Any]]) -> None:
        self._torch = torch
        self._emit = emit
        self._names = _names_by_code(torch, table)
        self._thread = _ThreadState()
        self._is_torch: dict[type, bool] = {}
        self._count = 0
        self._unopened: frozenset[int] = frozenset()
        self._initialised_in: int | None = None

    def start(self) -> None:
        # A running thread cannot be given a profile function from outside before Python 3.12.
        if threading.getprofile() is None:
            threading.setprofile(self._profile)
        self._note_thread_starts()
        os.register_at_fork(after_in_child=self._forked)
        self._torch.cuda._lazy_call(self._on_init)

    def checkpoint(self) -> None:
        if self._initialised_in != os.getpid():
            return
        if sys.getprofile() != self._profile:
            # Unwatched calls have run since CUDA was initialised, and any of them may have opened a context.
            self._thread.before_init = None
        self._attach()
        self._settle_init(last_chance=True)
        self._poll()
        opened = [device for device in range(self._count) if device not in self._unopened]
        self._emit(
            "cuda-state",
            current=self._current() if _on_main_thread() else None,
            peak_allocated=[[device, self._torch.cuda.max_memory_allocated(device)] for device in opened],
        )

    def _on_init(self) -> None:
        """Torch runs this inside the job's first CUDA call, and would turn an exception into the job's."""
        with suppress(Exception):
            self._count = self._torch._C._cuda_getDeviceCount()
            self._emit(
                "cuda-init",
                uuids=[self._uuid(device) for device in range(self._count)],
                environment={name: os.environ[name] for name in _ENVIRONMENT if name in os.environ},
                call=self._call_name(sys._getframe(), None),
                main_thread=_on_main_thread(),
            )
            self._unopened = frozenset(range(self._count))
            self._initialised_in = os.getpid()
            self._poll()
            self._thread.before_init = self._unopened
            self._attach()

    def _uuid(self, device: int) -> str | None:
        with suppress(Exception):
            return str(self._torch.cuda.get_device_properties(device).uuid)
        return None

    def _attach(self) -> None:
        # The job's own profiler comes first. Contexts are then found at checkpoints, without their lines.
        if sys.getprofile() is None:
            sys.setprofile(self._profile)

    def _forked(self) -> None:
        """A forked child inherits no usable context, and must not call the driver."""
        self._unopened = frozenset()
        self._thread.before_init = None
        if self._initialised_in is not None and sys.getprofile() == self._profile:
            sys.setprofile(None)

    def _profile(self, frame: FrameType, event: str, function: Any) -> None:
        if event[1] != "_":  # Only `c_call`, `c_return` and `c_exception` pass.
            return
        try:
            if self._count and self._belongs_to_torch(function):
                self._native_call(frame, event, function)
        except Exception:
            # An error here would surface in the job.
            sys.setprofile(None)

    def _belongs_to_torch(self, function: Any) -> bool:
        if function.__module__:
            return bool(function.__module__.startswith("torch"))
        owner = function.__self__
        kind = owner if isinstance(owner, type) else type(owner)
        if kind not in self._is_torch:
            # A pybind11 method is bound to a capsule or a record, which does not say whose it is.
            self._is_torch[kind] = "pybind11" in kind.__module__ or kind.__name__ == "PyCapsule"
            self._is_torch[kind] |= any(base.__module__.startswith("torch") for base in kind.__mro__)
        return self._is_torch[kind]

    def _native_call(self, frame: FrameType, event: str, function: Any) -> None:
        thread = self._thread
        if thread.before_init is not None:
            self._settle_init(last_chance=self._torch.cuda.is_initialized())
        if event == "c_call":
            self._poll()
            thread.calls.append(self._unopened)
        elif thread.calls:
            opened = self._opened_since(thread.calls.pop())
            self._claim(opened, call=self._call_name(frame, function) if opened else None)

    def _settle_init(self, *, last_chance: bool) -> None:
        before = self._thread.before_init
        if before is not None and last_chance:
            self._thread.before_init = None
            self._claim(self._opened_since(before), during_init=True)

    def _opened_since(self, unopened: frozenset[int]) -> list[int]:
        opened = [device for device in unopened if self._torch._C._cuda_hasPrimaryContext(device)]
        if opened:
            self._unopened = self._unopened.difference(opened)
        return opened

    def _poll(self) -> None:
        """Record contexts that appeared between calls. The thread that opened one may still claim it."""
        for device in self._opened_since(self._unopened):
            self._emit("cuda-context", device=device, seen=False)

    def _claim(self, opened: list[int], **fields: object) -> None:
        for device in opened:
            main_thread = _on_main_thread()
            self._emit(
                "cuda-context", device=device, seen=True, current=self._current(), main_thread=main_thread, **fields
            )
        if opened:
            self._thread.calls = [before.difference(opened) for before in self._thread.calls]

    def _current(self) -> int:
        return int(self._torch._C._cuda_getDevice())

    def _call_name(self, frame: FrameType | None, function: Any) -> str | None:
        """The outermost call that the table knows, else the native function."""
        name = getattr(function, "__name__", None)
        while frame:
            name = self._names.get(frame.f_code, name)
            frame = frame.f_back
        return name

    def _note_thread_starts(self) -> None:
        """A library's thread has none of the user's frames, so the line that started it is the only lead."""
        start = threading.Thread.start

        @wraps(start)
        def noting_start(thread: threading.Thread) -> None:
            with suppress(Exception):
                self._emit("cuda-thread", started=thread.name)
            start(thread)

        threading.Thread.start = noting_start  # type: ignore[method-assign,assignment]


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _names_by_code(torch: Any, table: Iterable[Mapping[str, Any]]) -> dict[CodeType, str]:
    names = {}
    for row in table:
        with suppress(AttributeError):
            target = reduce(getattr, row["name"].split(".")[1:], torch)
            names[(target.__new__ if isinstance(target, type) else target).__code__] = row["name"]
    return names


_watcher: _Watcher | None = None


def install(torch: Any, emit: Emit, table: Iterable[Mapping[str, Any]]) -> None:
    """Start watching, unless this build of torch has no CUDA."""
    global _watcher
    if _watcher is None and hasattr(torch._C, "_cuda_hasPrimaryContext"):
        _watcher = _Watcher(torch, emit, table)
        _watcher.start()


def checkpoint() -> None:
    """Record the contexts, the selected device and the allocator's peaks as they are now."""
    if _watcher:
        # After a device-side fault every CUDA call raises, and the job's own error is the one to show.
        with suppress(Exception):
            _watcher.checkpoint()
