"""The inside of a worker process: lowers one file after another, within limits."""

import contextlib
import faulthandler
import gc
import math
import os
import sys
import threading
import time

from auditor.sources.python import protocol
from auditor.sources.python.deep_calls import in_one_chunk
from auditor.sources.python.lowering import lower

_STACK_BYTES = 256 << 20
_RECURSION_LIMIT = 50_000
# The clock is the fallback where CPU time cannot be limited. It is generous because a busy machine is no fault.
_CLOCK_SECONDS_PER_CPU_SECOND = 10


def main(cpu_seconds: int, memory_bytes: int) -> None:
    sys.setrecursionlimit(_RECURSION_LIMIT)
    gc.freeze()
    gc.set_threshold(100_000)
    threading.stack_size(_STACK_BYTES)
    thread = threading.Thread(target=in_one_chunk, args=(lambda: _serve(cpu_seconds, memory_bytes),))
    thread.start()
    thread.join()


def _serve(cpu_seconds: int, memory_bytes: int) -> None:
    threading.stack_size(0)  # or the watchdog thread would take as large a stack out of the memory limit
    # Never a traceback: formatting an exception that holds tree nodes can take minutes.
    try:
        with open(0, "rb", buffering=0) as requests, open(1, "wb", buffering=0) as replies:
            _limit("RLIMIT_CORE", 0)
            _limit("RLIMIT_AS", memory_bytes + _STACK_BYTES)
            protocol.send(replies, protocol.READY)
            while True:
                data = protocol.receive(requests)
                _limit("RLIMIT_CPU", math.ceil(time.process_time()) + cpu_seconds)
                faulthandler.dump_traceback_later(cpu_seconds * _CLOCK_SECONDS_PER_CPU_SECOND, exit=True)
                reply = protocol.encode_result(lower(data))
                faulthandler.cancel_dump_traceback_later()
                protocol.send(replies, reply)
    except (EOFError, BrokenPipeError):
        os._exit(0)
    except MemoryError:
        os._exit(protocol.OUT_OF_MEMORY)
    except BaseException:  # a panic in the parser is not an Exception
        os._exit(protocol.INTERNAL_ERROR)


def _limit(name: str, value: int) -> None:
    if sys.platform != "win32":
        import resource

        kind = getattr(resource, name)
        # A lower hard limit is in force already, or the system does not support this one.
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(kind, (value, resource.getrlimit(kind)[1]))
