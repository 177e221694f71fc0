"""Records which of the places that findings name the job has used, and during which step.

Code is used when it runs, and a config when it is opened.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import CodeType, FrameType
from typing import Any

from ..file_names import native
from ..state import Probe
from .imports import HEAVY_IMPORTS
from .spans import Sign, Span, sign_of


class _Tracer:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._watched = {path: [Span(*span) for span in spans] for path, spans in probe.orders.watch.items()}
        self._by_filename: dict[str, list[Span]] = {}
        # By `id`, since equal code may be in different files. Each entry holds its code, so no `id` is reused.
        self._handlers: dict[int, tuple[Any, bool, CodeType]] = {}
        self._reported: set[tuple[str, Span, int]] = set()
        self._offsets_run: dict[tuple[int, int], set[int]] = {}
        os.register_at_fork(after_in_child=self._reported.clear)

    def report(self, path: str, span: Span) -> None:
        if (key := (path, span, self._probe.step)) not in self._reported:
            self._reported.add(key)
            self._probe.saw("PlaceUsed", [], at={"path": path, **span._asdict()})

    def on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        spans = self._by_filename.get(code.co_filename)
        if spans is None:
            path = self._probe.files.path_of(code.co_filename)
            spans = self._by_filename[code.co_filename] = self._watched.get(path or "", [])
        if not spans:
            return None
        if id(code) not in self._handlers:
            self._handlers[id(code)] = (*self._handler_for(code, spans), code)
        handler, by_instruction, _ = self._handlers[id(code)]
        if by_instruction:
            # Python 3.13 ignores the second unless the first is set.
            frame.f_trace, frame.f_trace_opcodes = handler, True
        return handler

    def _handler_for(self, code: CodeType, spans: list[Span]) -> tuple[Any, bool]:
        """The frame's trace function, and whether that has to see single instructions."""
        path, by_line = self._probe.files.path_of(code.co_filename) or "", dict[int, list[Sign]]()
        with self._probe.journal.attempt("watch a line"):
            for sign in filter(None, (sign_of(span, code) for span in spans)):
                for line in sign.lines:
                    by_line.setdefault(line, []).append(sign)

        def handle(frame: FrameType, event: str, argument: object) -> Any:
            for sign in by_line.get(frame.f_lineno, ()):
                if self._completes(sign, frame, event):
                    self.report(path, sign.span)
            return handle

        return handle if by_line else None, any(sign.offsets for signs in by_line.values() for sign in signs)

    def _completes(self, sign: Sign, frame: FrameType, event: str) -> bool:
        if not sign.offsets:
            return event == "line"
        if event != "opcode" or frame.f_lasti not in sign.offsets:
            return False
        run = self._offsets_run.setdefault((id(sign), self._probe.step), set())
        run.add(frame.f_lasti)
        return len(run) >= sign.needed

    def on_audit(self, configs: set[str], event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not isinstance(arguments[0], (str, bytes, os.PathLike)):
            return
        if os.path.basename(filename := os.fsdecode(arguments[0])) in configs:
            path = self._probe.files.path_of(os.path.abspath(filename)) or ""
            for span in self._watched.get(path, ()):
                self.report(path, span)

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
    for path, *span in probe.orders.passed_on:
        tracer.report(path, Span(*span))
    if configs := {os.path.basename(native(path)) for path in probe.orders.watch if not path.endswith(".py")}:
        sys.addaudithook(partial(tracer.on_audit, configs))
    # Tracing slows every call.
    for name in HEAVY_IMPORTS:
        probe.imports.around(name, tracer.paused)
    probe.after_step["check the trace function"] = tracer.check
    # Python 3.12 reports instructions only if some frame has asked for them before tracing starts.
    sys._getframe().f_trace_opcodes = True
    threading.settrace(tracer.on_call)
    sys.settrace(tracer.on_call)
