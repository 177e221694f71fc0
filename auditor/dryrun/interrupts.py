"""Turns Ctrl-C and requests to terminate into entries of a list, so that the job is ended and still reported."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_caught: ContextVar[list[int]] = ContextVar("caught")


@contextmanager
def catching_interrupts() -> Iterator[list[int]]:
    """Nested blocks share their list, so a signal that comes as one start of the job ends still stops the next."""
    signals = _caught.get([])
    outer = _caught.set(signals)
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Under `nohup`, a hang-up is meant to be ignored.
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, lambda caught, _: signals.append(caught))
    try:
        yield signals
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        _caught.reset(outer)
