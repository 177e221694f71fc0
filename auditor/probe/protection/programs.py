"""Lets the job's child processes start as they would without the protection."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ..state import Probe
from ..tracing.patching import edit_arguments, wrap

_LONGEST_SOCKET_PATH = 107


def install(probe: Probe, to_read: Callable[..., Any]) -> None:
    probe.imports.after("subprocess", lambda module: edit_arguments(module.Popen, "__init__", partial(_hand, to_read)))
    probe.imports.after("signal", lambda module: wrap(module, "signal", partial(_restart_calls, module)))
    probe.imports.after("multiprocessing.synchronize", lambda module: wrap(module.SemLock, "__init__", _persist))
    if sys.platform == "linux":
        probe.imports.after("multiprocessing.connection", lambda module: wrap(module, "arbitrary_address", _shorten))


def _hand(to_read: Callable[..., Any], arguments: dict[str, Any]) -> None:
    """A program is given the copy of a file that the job has written, as it would not find that by itself."""
    words, folder = arguments["args"], arguments["cwd"]

    def copy_or(word: Any) -> Any:
        with suppress(OSError, TypeError, ValueError):
            path = os.path.join(os.fsdecode(folder or ""), os.fsdecode(word))
            if os.path.isfile(path) and (copy := to_read(path)) not in (path, os.path.realpath(path)):
                return copy
        return word

    if isinstance(words, (list, tuple)) and not arguments["shell"]:
        arguments["args"] = [copy_or(word) for word in words]
    if folder is not None:
        arguments["cwd"] = to_read(folder)


def _restart_calls(signal: Any, real: Callable[..., Any], signalnum: int, handler: Any) -> Any:
    """A signal makes a call that waits for the guardian fail. These come often, and are not meant to end a wait."""
    previous = real(signalnum, handler)
    if signalnum in (signal.SIGCHLD, signal.SIGPROF, signal.SIGVTALRM, signal.SIGWINCH):
        signal.siginterrupt(signalnum, False)
    return previous


def _persist(real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    while True:
        with suppress(InterruptedError):
            return real(*args, **kwargs)


def _shorten(real: Callable[..., Any], family: str) -> Any:
    """The job's `TMPDIR` is longer than the user's. An abstract address needs no folder."""
    address = real(family)
    is_too_long = family == "AF_UNIX" and len(os.fsencode(address)) > _LONGEST_SOCKET_PATH
    return f"\0{os.urandom(16).hex()}" if is_too_long else address
