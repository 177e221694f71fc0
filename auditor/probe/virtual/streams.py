"""Streams and events. All work is done by the time that its call returns, so they only know their device."""

from __future__ import annotations

import itertools
import threading
import time
from typing import Any, ClassVar

import torch

from ..tracing.patching import provide
from .classes import divert
from .driver import Driver
from .marks import as_device, cuda_device, is_cuda

_NativeStream: Any = torch.Stream
_NativeEvent: Any = torch.Event
# `c10::DeviceType::CUDA`.
_CUDA = 1
_numbers = itertools.count(1)


class _PerThread(threading.local):
    def __init__(self) -> None:
        # The current stream's number on each device, and the streams that `with` blocks will restore.
        self.current: dict[int, int] = {}
        self.entered: list[tuple[Stream, Stream]] = []


_thread = _PerThread()


class Stream(_NativeStream):  # type: ignore[misc]
    driver: ClassVar[Driver]
    priority = 0

    def __new__(cls, device: Any = None, priority: int = 0, **identity: int) -> Any:
        if not identity:
            named = None if device is None else as_device(device).index
            index = cls.driver.checked(named)
            cls.driver.call("torch.cuda.Stream", named)
            identity = {"stream_id": next(_numbers), "device_index": index, "device_type": _CUDA}
        stream = super().__new__(cls, **identity)
        stream.priority = priority
        return stream

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    @property
    def cuda_stream(self) -> int:
        return int(self.stream_id)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def record_event(self, event: Any = None) -> Any:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Any) -> None:
        pass

    def wait_stream(self, stream: Any) -> None:
        stream.record_event()

    def synchronize(self) -> None:
        _call_on_stream("torch.cuda.synchronize", self.device_index)

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return bool(torch.cuda.is_current_stream_capturing())

    def __enter__(self) -> Stream:
        _thread.entered.append((_current(self.device_index), _current(None)))
        _make_current(self)
        return self

    def __exit__(self, *exception: object) -> None:
        for stream in _thread.entered.pop():
            _make_current(stream)


class Event(_NativeEvent):  # type: ignore[misc]
    device = None
    cuda_event = 0
    _recorded_at = 0.0

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return super().__new__(cls, "cpu")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def record(self, stream: Any = None) -> None:
        index = (stream or _current(None)).device_index
        _call_on_stream("torch.cuda.Event.record", index)
        self.device, self._recorded_at = cuda_device(index), time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        return (end_event._recorded_at - self._recorded_at) * 1000

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def query(self) -> bool:
        return True


def _call_on_stream(name: str, index: int) -> None:
    """The job names no GPU by using a stream of the current one."""
    Stream.driver.call(name, None if index == Stream.driver.thread.current else index)


def stream_number(index: int) -> int:
    """Of the thread's current stream on a GPU."""
    return _thread.current.get(index, 0)


def _identity(index: int | None, *, default: bool = False) -> tuple[int, int, int]:
    index = Stream.driver.checked(index)
    return 0 if default else stream_number(index), index, _CUDA


def _current(index: int | None) -> Stream:
    number, index, kind = _identity(index)
    return Stream(stream_id=number, device_index=index, device_type=kind)


def _make_current(stream: Any) -> None:
    _set_current(stream.stream_id, stream.device_index)


def _set_current(stream_id: int, device_index: int, device_type: int = _CUDA) -> None:
    Stream.driver.select(device_index, lasting=False)
    _thread.current[device_index] = stream_id


def install(driver: Driver) -> None:
    def on_gpu(device: Any) -> bool:
        return device is None or is_cuda(as_device(device))

    def build_stream(device: Any = None, **kwargs: int) -> Stream | None:
        return Stream(device, **kwargs) if on_gpu(device) and kwargs.get("device_type", _CUDA) == _CUDA else None

    Stream.driver = driver
    for module in (torch.cuda, torch.cuda.streams):
        module.Stream, module.Event = Stream, Event
    divert(torch, "Stream", build_stream)
    divert(torch, "Event", lambda device=None, **kwargs: Event() if on_gpu(device) else None)
    provide(
        torch._C,
        _cuda_getCurrentStream=_identity,
        _cuda_getDefaultStream=lambda index: _identity(index, default=True),
        _cuda_getCurrentRawStream=lambda index: _identity(index)[0],
        _cuda_setStream=_set_current,
        _accelerator_getStream=_current,
        _accelerator_setStream=_make_current,
    )
