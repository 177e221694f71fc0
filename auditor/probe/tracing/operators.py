"""The one dispatch mode through which the probe sees each of torch's operators, on every thread and in backward."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

from .patching import wrap

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Runner = Callable[[Any, Arguments, Keywords], Any]
Layer = Callable[[Runner, Any, Arguments, Keywords], Any]


def _run(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    return operator(*args, **kwargs)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.covered = False
        self.modes = ExitStack()


class Operators:
    # A layer's own operators are not seen, unless it runs them inside this.
    watching: Callable[[], AbstractContextManager[None]]

    def __init__(self) -> None:
        self._run: Runner = _run
        # Torch keeps its modes per thread, so each thread enters these as it starts.
        self.in_each_thread: list[Callable[[], AbstractContextManager[Any]]] = []
        self._ready = False
        self._thread = _PerThread()
        wrap(threading.Thread, "_bootstrap_inner", self._run_thread)

    def add(self, layer: Layer) -> None:
        """`layer(proceed, operator, args, kwargs)` runs around each operator, and around the layers added before."""
        self._run = partial(layer, self._run)

    def start(self, torch: Any) -> None:
        from torch.utils._python_dispatch import TorchDispatchMode

        operators, plain = self, torch.Tensor.__torch_dispatch__

        class Mode(TorchDispatchMode):  # type: ignore[misc]
            supports_higher_order_operators = True

            @classmethod
            def _should_skip_dynamo(cls) -> bool:
                # Otherwise the first operator imports Dynamo, which takes seconds. Compilation is off in any case.
                return False

            def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                # A wrapper such as DTensor goes first, and its operators on the real tensors then come through here.
                if types and any(kind.__torch_dispatch__ is not plain and _wraps(kind) for kind in types):
                    return NotImplemented
                # Torch functions have had their turn, higher up.
                with torch._C.DisableTorchFunction():
                    return operators._run(operator, args, kwargs or {})

        # Older releases free a mode as they take it off the stack, unless something else refers to it.
        mode = Mode()

        @contextmanager
        def watching() -> Iterator[None]:
            # `with Mode()` would also set flags that all threads share.
            torch._C._push_on_torch_dispatch_stack(mode)
            try:
                yield
            finally:
                torch._C._pop_torch_dispatch_stack(None)

        self.watching = watching
        self.in_each_thread.append(watching)
        self._ready = True
        self.cover_this_thread()

    def cover_this_thread(self) -> None:
        """A thread that was running before torch was imported can only be covered from the inside."""
        if self._ready and not self._thread.covered:
            self._thread.covered = True
            for context in self.in_each_thread:
                self._thread.modes.enter_context(context())

    def _run_thread(self, run: Callable[..., None], thread: threading.Thread) -> None:
        own_run = thread.run

        # The modes are left before anyone can join the thread: torch must not meet them as the interpreter ends.
        def run_in_modes() -> None:
            del thread.run
            with self._thread.modes:
                self.cover_this_thread()
                own_run()

        thread.run = run_in_modes  # type: ignore[method-assign]
        run(thread)


def is_in_backward(torch: Any) -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def _wraps(kind: type) -> bool:
    return hasattr(kind, "__tensor_flatten__")
