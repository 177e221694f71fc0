"""Records which of the lines that findings name have run, and during which step."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from .imports import HEAVY_IMPORTS
from .state import Probe


class _Tracer:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._watched = {path: frozenset(lines) for path, lines in probe.orders.watch.items()}
        self._by_filename: dict[str, frozenset[int]] = {}
        self._reported: set[tuple[str, int, int]] = set()
        os.register_at_fork(after_in_child=self._reported.clear)

    def on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        lines = self._by_filename.get(code.co_filename)
        if lines is None:
            path = self._probe.files.path_of(code.co_filename)
            lines = self._by_filename[code.co_filename] = self._watched.get(path or "", frozenset())
        if lines and any(line in lines for _, _, line in code.co_lines()):
            return self._on_line
        return None

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        filename, line, step = frame.f_code.co_filename, frame.f_lineno, self._probe.step
        if event == "line" and line in self._by_filename[filename] and (filename, line, step) not in self._reported:
            self._reported.add((filename, line, step))
            self._probe.journal.write("line", path=self._probe.files.path_of(filename), line=line, step=step)
        return self._on_line

    @contextmanager
    def paused(self) -> Iterator[None]:
        tracing = sys.gettrace() == self.on_call
        if tracing:
            sys.settrace(None)
        try:
            yield
        finally:
            if tracing:
                sys.settrace(self.on_call)

    def check(self) -> None:
        if sys.gettrace() != self.on_call:
            self._probe.journal.note("The job set a trace function of its own, so lines may have run unseen.")


def install(probe: Probe) -> None:
    if not probe.orders.watch:
        return
    tracer = _Tracer(probe)
    # Tracing slows every call.
    for name in HEAVY_IMPORTS:
        probe.imports.around(name, tracer.paused)
    probe.after_step["check the trace function"] = tracer.check
    threading.settrace(tracer.on_call)
    sys.settrace(tracer.on_call)
