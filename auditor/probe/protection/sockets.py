"""Takes Python's connections to the gateway, with the line that made them. It works on any kernel."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from ..file_names import portable
from ..state import Probe
from ..tracing.frames import frames_above
from ..tracing.patching import wrap
from .channel import ask


def install(probe: Probe) -> None:
    probe.imports.after("socket", partial(_patch, probe, probe.orders.scratch))


def _patch(probe: Probe, scratch: str, socket: Any) -> None:
    def target_of(sock: Any, address: Any) -> Any:
        """None for one that needs no decision, or that the real call will refuse."""
        if sock.family == socket.AF_UNIX and isinstance(address, (str, bytes)):
            name = os.fsdecode(address)
            return None if name[:1] in ("", "\0") else portable(os.path.realpath(name))
        if sock.family in (socket.AF_INET, socket.AF_INET6) and isinstance(address, tuple) and len(address) > 1:
            host = "255.255.255.255" if address[0] == "<broadcast>" else address[0] or None
            return socket.getaddrinfo(host, address[1], sock.family, sock.type)[0][4][:2]
        return None

    def connect(real: Callable[..., Any], sock: Any, address: Any, /) -> Any:
        if target := target_of(sock, address):
            details = {
                "stream": sock.type == socket.SOCK_STREAM,
                "ipv6": sock.family == socket.AF_INET6,
                "timeout": sock.gettimeout(),
            }
            replacement = ask(scratch, what="connect", target=target, at=_origin(probe), **details)
            if replacement is not None:
                os.set_blocking(replacement, os.get_blocking(sock.fileno()))
                os.dup2(replacement, sock.fileno(), inheritable=sock.get_inheritable())
                os.close(replacement)
                return None
        return real(sock, address)

    def connect_ex(real: Callable[..., Any], sock: Any, address: Any, /) -> int | None:
        try:
            return connect(real, sock, address) or 0
        except socket.gaierror:
            raise
        except OSError as error:
            return error.errno

    def may_send(sock: Any, address: Any) -> bool:
        target = target_of(sock, address)
        return not target or bool(ask(scratch, what="send", target=target, at=_origin(probe)))

    def sendto(real: Callable[..., Any], sock: Any, data: Any, /, *rest: Any) -> Any:
        return real(sock, data, *rest) if not rest or may_send(sock, rest[-1]) else memoryview(data).nbytes

    def sendmsg(real: Callable[..., Any], sock: Any, buffers: Any, /, *rest: Any) -> Any:
        if len(rest) < 3 or may_send(sock, rest[2]):
            return real(sock, buffers, *rest)
        return sum(memoryview(each).nbytes for each in buffers)

    for replacement in (connect, connect_ex, sendto, sendmsg):
        wrap(socket.socket, replacement.__name__, replacement)


def _origin(probe: Probe) -> tuple[str | None, int | None]:
    """A library's thread has no line of the project's, and mostly works for the main thread, which waits."""
    for innermost in (sys._getframe(), sys._current_frames().get(threading.main_thread().ident or 0)):
        for frame in frames_above(innermost):
            if path := probe.files.path_of(frame.f_code.co_filename):
                return path, frame.f_lineno
    return None, None
