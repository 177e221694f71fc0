"""Runs trial builds in a forked process, so that nothing a constructor does reaches the job."""

from __future__ import annotations

import builtins
import io
import os
import pickle
import posix
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn, TypeVar

from ...state import Probe
from ...tracing.patching import wrap

T = TypeVar("T")
_IDLE_SECONDS = 10
_CHANGES = ("os.remove", "os.rename", "os.rmdir", "os.link", "os.symlink", "os.truncate", "os.kill")
_PROGRAMS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "os.exec")


class Trials:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._forking = threading.local()
        self.is_one = False
        wrap(probe.journal, "write", self._write)

    def run(self, work: Callable[[], T]) -> T | None:
        """None if the work fails, as it does when a constructor needs the network or the other ranks."""
        # Torch's meta kernels need it, as any optimizer will. Each trial would take seconds to import it anew.
        import_module("torch._dynamo")
        reading, writing = os.pipe()
        self._forking.now = True
        try:
            if not (child := os.fork()):
                self._serve(work, writing)
        finally:
            self._forking.now = False
            os.close(writing)
        with open(reading, "rb") as pipe:
            answer = pipe.read()
        with suppress(ChildProcessError):
            os.waitpid(child, 0)
        return pickle.loads(answer) if answer else None

    def _write(self, write: Callable[..., None], /, *args: Any, **fields: Any) -> None:
        if not self.is_one and not getattr(self._forking, "now", False):
            write(*args, **fields)

    def _serve(self, work: Callable[[], Any], answer: int) -> NoReturn:
        try:
            self.is_one = True
            _end_when_idle()
            _cut_off(answer)
            from . import hollow

            hollow.install(self._probe)
            result = pickle.dumps(work())
            with open(answer, "wb") as pipe:
                pipe.write(result)
        finally:
            give_up()


def give_up() -> NoReturn:
    # `os._exit` has the probe's hook for a rank that ends.
    posix._exit(0)


def _end_when_idle() -> None:
    """A constructor may wait for one of the job's other threads. A plain time limit would let ranks decide apart."""
    used = time.process_time()

    def look(*_: object) -> None:
        if time.process_time() - used < 0.01:
            give_up()
        _end_when_idle()

    signal.signal(signal.SIGALRM, look)
    signal.alarm(_IDLE_SECONDS)


def _cut_off(answer: int) -> None:
    """From the job's output, files, sockets and programs."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(map(int, os.listdir("/dev/fd"))) - {answer}:
        os.dup2(nowhere, descriptor)
    for owner in (builtins, io):
        wrap(owner, "open", _open)
    wrap(os, "mkdir", lambda *args, **kwargs: None)
    sys.addaudithook(_refuse)


def _open(real: Callable[..., Any], /, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if isinstance(file, int) or not set(mode) & set("wax+"):
        return real(file, mode, *args, **kwargs)
    return real(os.devnull, mode.replace("x", "w"), *args, **kwargs)


def _refuse(event: str, args: tuple[Any, ...]) -> None:
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        # An error would only start a client's retries.
        give_up()
    writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR) and not isinstance(args[0], int)
    if (writes and args[0] != os.devnull) or event in _CHANGES or event in _PROGRAMS:
        raise PermissionError(f"a trial build may not use {event}")
