"""Runs tasks in forked processes. A task that kills its process costs only itself.

A process never collects garbage. When it has made enough it exits, which frees all of that at once, and another is
forked in its place. On a large project, collecting would take a fifth of the time.
"""

import contextlib
import gc
import os
import pickle
import selectors
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Generic, NamedTuple, NoReturn, TypeVar, cast

from auditor.analysis.jobs.interpreting import MOST_OBJECTS
from auditor.sources.python.protocol import receive, send

Task = TypeVar("Task")
Result = TypeVar("Result")
# Sends a request to the parent, and gives its reply.
Ask = Callable[[Any], Any]

CPU_SECONDS = 600
MEMORY_BYTES = 4 << 30


class Died(NamedTuple):
    reason: str


class _Child:
    def __init__(self, pid: int, connection: socket.socket) -> None:
        self.pid = pid
        self.connection = connection
        self.pipe = cast(IO[bytes], connection.makefile("rwb", buffering=0))
        self.task = 0

    def close(self) -> None:
        self.pipe.close()
        self.connection.close()

    def end(self) -> int:
        """Its exit status, if it had ended by itself."""
        self.close()
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(self.pid, signal.SIGKILL)
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return 0


class Pool(Generic[Task, Result]):
    """A child inherits `tasks` and all that the parent has loaded by then. `serve` answers its requests."""

    def __init__(self, tasks: Sequence[Task], run: Callable[[Task, Ask], Result], serve: Ask, size: int) -> None:
        self._tasks, self._run, self._serve, self._size = tasks, run, serve, size
        self._waiting = deque(range(len(tasks)))
        self._busy = selectors.DefaultSelector()

    def results(self) -> Iterator[tuple[Task, Result | Died]]:
        """As they end. If the system allows no further process, some tasks are left out."""
        try:
            while self._fill():
                for key, _ in self._busy.select():
                    yield from self._hear(key.data)
        finally:
            for child in self._children():
                child.end()
            self._busy.close()

    def _children(self) -> list[_Child]:
        return [key.data for key in self._busy.get_map().values()]

    def _fill(self) -> bool:
        """Whether any child is at work."""
        with contextlib.suppress(OSError):
            while self._waiting and len(self._busy.get_map()) < self._size:
                child = self._fork()
                self._busy.register(child.connection, selectors.EVENT_READ, child)
                self._assign(child)
        return bool(self._busy.get_map())

    def _assign(self, child: _Child) -> None:
        child.task = self._waiting.popleft()
        _tell(child, child.task)

    def _hear(self, child: _Child) -> Iterator[tuple[Task, Result | Died]]:
        task = self._tasks[child.task]
        try:
            kind, content = pickle.loads(receive(child.pipe))
        except (EOFError, OSError):
            yield task, Died(_cause_of_death(self._dismiss(child)))
            return
        if kind == "request":
            _tell(child, self._serve(content))
            return
        if kind == "result" and self._waiting:
            self._assign(child)
        else:
            self._dismiss(child)
        yield task, content

    def _dismiss(self, child: _Child) -> int:
        self._busy.unregister(child.connection)
        return child.end()

    def _fork(self) -> _Child:
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):
            end.settimeout(None)  # the calling program may have set a default
        with theirs:
            parent = os.getpid()
            if pid := os.fork():
                return _Child(pid, ours)
            try:
                ours.close()
                for sibling in self._children():
                    sibling.close()
                self._work(parent, theirs.makefile("rwb", buffering=0))
            finally:
                os._exit(1)

    def _work(self, parent: int, pipe: Any) -> NoReturn:
        def ask(request: object) -> object:
            send(pipe, pickle.dumps(("request", request)))
            return pickle.loads(receive(pipe))

        gc.disable()
        most_objects = gc.get_count()[0] + MOST_OBJECTS
        for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGPROF):
            signal.signal(ending, signal.SIG_DFL)
        threading.Thread(target=_leave_with, args=(parent,), daemon=True).start()
        _limit_memory()
        while True:
            task = self._tasks[pickle.loads(receive(pipe))]
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            result = self._run(task, ask)
            send(pipe, pickle.dumps(("last" if gc.get_count()[0] > most_objects else "result", result)))


def _tell(child: _Child, message: object) -> None:
    with contextlib.suppress(OSError):  # its death shows when it is next heard
        send(child.pipe, pickle.dumps(message))


def _limit_memory() -> None:
    """To `MEMORY_BYTES` more than it has inherited. Only Linux enforces that."""
    import resource

    with contextlib.suppress(OSError, ValueError):  # no such file, or a lower limit is in force
        inherited = int(Path("/proc/self/statm").read_bytes().split()[0]) * resource.getpagesize()
        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        if soft == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_AS, (inherited + MEMORY_BYTES, hard))


def _leave_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _cause_of_death(status: int) -> str:
    if status == -signal.SIGPROF:
        return f"took too long to analyse: the limit is {CPU_SECONDS} s of CPU time"
    if status == -signal.SIGKILL:
        return "the analysis was killed, perhaps for lack of memory"
    return f"internal error in the analysis: it crashed ({signal.strsignal(-status) if status < 0 else status})"
