"""CUDA graphs. A capture notes each operator, and a replay runs them again on the same memory."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from ..tracing.operators import Arguments, Keywords, Runner
from ..tracing.patching import provide, wrap
from .driver import Driver
from .kernels import stand_in

if TYPE_CHECKING:
    from .captures import Capture

_pools = itertools.count(1)


class _PerThread(threading.local):
    capture: Capture | None = None


_thread = _PerThread()


class CUDAGraph:
    driver: ClassVar[Driver]
    _is_watching: ClassVar[bool] = False

    def __init__(self, keep_graph: bool = False) -> None:
        stand_in("torch.cuda.CUDAGraph", "the captured operators, run one by one at each replay")
        self._capture: Capture | None = None
        self._pool = _pool_handle()

    def capture_begin(self, pool: Any = None, *args: Any, **kwargs: Any) -> None:
        from .captures import Capture

        if not CUDAGraph._is_watching:
            # Only a job with graphs pays for this.
            CUDAGraph._is_watching = True
            self.driver.probe.operators.add(_note_operator)
            wrap(torch.distributed.Work, "wait", _wait_unnoted)
        self._pool = pool or self._pool
        self._capture = _thread.capture = Capture(self.driver)

    def capture_end(self) -> None:
        _thread.capture = None
        self._captured().end()

    def replay(self) -> None:
        self._captured().replay()

    def reset(self) -> None:
        self._capture = None

    def pool(self) -> tuple[int, int]:
        return self._pool

    def instantiate(self) -> None:
        pass

    def register_generator_state(self, generator: Any) -> None:
        pass

    def _captured(self) -> Capture:
        if self._capture is None:
            raise RuntimeError("The CUDA graph was used without a capture before it")
        return self._capture


@contextmanager
def graph(cuda_graph: CUDAGraph, pool: Any = None, stream: Any = None, *args: Any, **kwargs: Any) -> Iterator[None]:
    torch.cuda.synchronize()
    with torch.cuda.stream(stream or torch.cuda.Stream()):
        cuda_graph.capture_begin(pool)
        try:
            yield
        finally:
            cuda_graph.capture_end()


def launch(kernel: Callable[..., None], args: Arguments, kwargs: Keywords) -> None:
    """For a kernel that is no operator, and may write to any of its tensors."""
    if _thread.capture:
        _thread.capture.run(kernel, args, kwargs, lambda: kernel(*args, **kwargs), may_write=True)
    else:
        kernel(*args, **kwargs)


def _note_operator(proceed: Runner, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    capture = _thread.capture
    return capture.run_operator(proceed, operator, args, kwargs) if capture else proceed(operator, args, kwargs)


def _wait_unnoted(wait: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Gloo copies some results out of buffers of its own as they are awaited. A replay has other buffers."""
    capture, _thread.capture = _thread.capture, None
    try:
        return wait(*args, **kwargs)
    finally:
        _thread.capture = capture


def _pool_handle() -> tuple[int, int]:
    return 0, next(_pools)


def _leave_ungraphed(callables: Any, sample_args: Any, *args: Any, **kwargs: Any) -> Any:
    stand_in("torch.cuda.make_graphed_callables", "the callables themselves")
    return callables


def install(driver: Driver) -> None:
    CUDAGraph.driver = driver
    for module in (torch.cuda, torch.cuda.graphs):
        module.CUDAGraph = CUDAGraph
        provide(module, graph=graph, graph_pool_handle=_pool_handle, make_graphed_callables=_leave_ungraphed)
    for module in (torch._C, torch.cuda.graphs):
        provide(module, _cuda_isCurrentStreamCapturing=lambda: _thread.capture is not None)
