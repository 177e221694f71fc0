"""Reports the calls that real GPUs would reject. They are let pass, so that the rest of the job is still checked."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import TYPE_CHECKING, Any

from ..state import Probe
from ..tracing.frames import PROBE_FOLDER, frames_above
from ..tracing.operators import is_in_backward

if TYPE_CHECKING:
    from .handlers import Handler

# The attribute of an operator's error that describes its operands.
FAILED_OPERATOR = "_audit_operator"

Place = tuple[CodeType, int]


def job_lines(probe: Probe) -> list[dict[str, Any]]:
    """The project's frames, outermost first. For a library's thread, those that started it."""
    started_at = getattr(threading.current_thread(), "_audit_started_at", [])
    return probe.files.project_stack() or [{"path": at["path"], "line": at["line"]} for at in started_at if at["user"]]


def is_autograds_own(probe: Probe) -> bool:
    """Whether a backward pass is only repeating what the forward pass did, and not running a hook of the job's."""
    if not is_in_backward(sys.modules["torch"]):
        return False
    for frame in frames_above(sys._getframe()):
        if frame.f_code.co_name == "_engine_run_backward":
            break
        if probe.files.path_of(frame.f_code.co_filename):
            return False
    return True


class Rejections:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._seen: set[tuple[str, tuple[Place, ...]]] = set()
        # The frames beneath which optimizer steps have ended.
        self._stepping: set[Place] = set()
        # A caught error is a fault only if its handler gives up on training, which the next step may show.
        self._caught: list[tuple[Handler, Callable[[], None]]] = []
        probe.after_step["follow the errors that the job would catch"] = self._note_step

    def report(self, kind: str, what: str, error: type[Exception] = RuntimeError) -> None:
        """`what` is a clause, and `kind` is a key of the advice in the rule `fails-on-gpu`."""
        frames = [
            each for each in frames_above(sys._getframe()) if not each.f_code.co_filename.startswith(PROBE_FOLDER)
        ]
        if (key := (kind, tuple((frame.f_code, frame.f_lineno) for frame in frames))) in self._seen:
            return
        self._seen.add(key)
        probe = self._probe
        with probe.journal.attempt("record a call that real GPUs would reject"):
            from .handlers import handler_of

            stack, handler = job_lines(probe), handler_of(error, frames, probe.files)
            path = probe.files.path_of(handler.code.co_filename) if handler else None
            caught_at = {"path": path, "line": handler.line} if handler and path else None
            fields = {"kind": kind, "what": what, "exception": error.__name__, "caught_at": caught_at}
            announce = partial(probe.saw, "RejectedCall", stack, **fields)
            if handler is None:
                announce()
                return
            self._caught.append((handler, announce))
            self._settle()
            if caught_at and stack:
                probe.journal.note(
                    f"On real GPUs the handler at {path}:{handler.line} would catch a `{error.__name__}` from "
                    f"{stack[-1]['path']}:{stack[-1]['line']}: {what}."
                )

    def _note_step(self) -> None:
        self._stepping.update((frame.f_code, frame.f_lineno) for frame in frames_above(sys._getframe()))
        self._settle()

    def _settle(self) -> None:
        for handler, announce in list(self._caught):
            if any(code is handler.code and line in handler.abandons for code, line in self._stepping):
                self._caught.remove((handler, announce))
                announce()
