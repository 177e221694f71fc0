"""Scans in a child process that has little memory and CPU time, and none of root's right to read every file."""

import ctypes
import multiprocessing
import resource

from auditor.model.errors import UsageError
from auditor.pipeline.scanning import scan

MEMORY_BYTES = 1 << 30
# Far above what any case needs. Without its limit, each would take hours.
CPU_SECONDS = 60
_CAPABILITIES_VERSION = 0x20080522

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["pytest", __name__, "tests.inputs.warm"])


def capped_scan(root, *names, **options):
    answers, sender = _processes.Pipe(duplex=False)
    child = _processes.Process(target=_scan, args=(sender, root, names, options))
    child.start()
    sender.close()
    try:
        assert answers.poll(5 * CPU_SECONDS), "the scan is waiting for something"
        answer = answers.recv()
    finally:
        child.kill()
        child.join()
    if isinstance(answer, UsageError):
        raise answer
    return answer


def _scan(sender, root, names, options):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, resource.getrlimit(resource.RLIMIT_AS)[1]))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, resource.getrlimit(resource.RLIMIT_CPU)[1]))
    header, none = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, none) == 0
    try:
        sender.send(scan([root / name for name in names] or [root], root=root, jobs=1, **options))
    except UsageError as error:
        sender.send(error)
