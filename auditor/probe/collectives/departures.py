"""Records a rank's leaving, and whether it left by choice. Its peers see only a closed connection either way."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..shared_names import JOINED
from ..state import Probe
from ..tracing.frames import frames_above
from ..tracing.patching import wrap
from .call_sites import site_of, visible_frames


class Departures:
    def __init__(self, probe: Probe, c10d: Any) -> None:
        self._probe = probe
        self._c10d = c10d
        self._rank_pid: int | None = None
        # Exit handlers are not told the status. How this frame ended tells a return from an exception.
        self._outermost: FrameType | None = None
        self._asked_for_success: bool | None = None
        self._exit_site: dict[str, Any] | None = None

    def watch_exits(self) -> None:
        import _sitebuiltins

        wrap(sys, "exit", lambda leave, /, *code: self._ask_to_exit(lambda: leave(*code), *code))
        wrap(
            _sitebuiltins.Quitter,
            "__call__",
            lambda leave, quitter, code=None: self._ask_to_exit(lambda: leave(quitter, code), code),
        )
        # A forked rank ends here, without exit handlers.
        wrap(os, "_exit", self._exit_at_once)
        atexit.register(self._at_exit)

    def joined(self) -> None:
        self._rank_pid = os.getpid()
        self._probe.saw(JOINED, [])
        if threading.current_thread() is threading.main_thread():
            *_, self._outermost = frames_above(sys._getframe())

    def destroy(self, destroy: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self._probe.journal.attempt("record the end of a process group"):
            world = self._c10d.GroupMember.WORLD
            group = args[0] if args else kwargs.get("group")
            if world is not None and (group is None or group is world) and world.size() > 1:
                self._write("destroy", self._leaves_cleanly(), self._site())
        return destroy(*args, **kwargs)

    def _ask_to_exit(self, leave: Callable[[], Any], code: object = None, *_: object) -> Any:
        with self._probe.journal.attempt("record an exit"):
            if threading.current_thread() is threading.main_thread():
                self._asked_for_success = _is_success(code)
                # A spawned rank's own request is repeated by `multiprocessing`, far from the project's line.
                if (site := self._site())["stack"]:
                    self._exit_site = site
        return leave()

    def _exit_at_once(self, leave: Callable[[int], Any], status: int) -> Any:
        self._write("exit", status == 0, self._exit_site)
        return leave(status)

    def _at_exit(self) -> None:
        with self._probe.journal.attempt("record an exit"):
            self._write("exit", self._ended_cleanly(), self._exit_site)

    def _leaves_cleanly(self) -> bool | None:
        error = sys.exc_info()[1]
        if error is not None:
            return isinstance(error, SystemExit) and _is_success(error.code)
        in_script = any(frame is self._outermost for frame in frames_above(sys._getframe()))
        return True if in_script else self._ended_cleanly()

    def _ended_cleanly(self) -> bool | None:
        from opcode import opname

        frame = self._outermost
        if frame is not None and opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN"):
            return True
        return self._asked_for_success

    def _site(self) -> dict[str, Any]:
        return site_of(visible_frames(sys._getframe()), self._probe.files)

    def _write(self, how: str, clean: bool | None, site: dict[str, Any] | None) -> None:
        if os.getpid() == self._rank_pid:
            self._probe.journal.write("departure", how=how, clean=clean, site=site or {"stack": [], "library": None})


def _is_success(code: object) -> bool:
    return code is None or (isinstance(code, int) and code == 0)
