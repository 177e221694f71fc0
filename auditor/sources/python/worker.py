"""A worker process as its parent sees it. A file that kills the worker costs only that file."""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path

import msgspec

import auditor
from auditor.sources.files.reading import Unreadable, describe_os_error
from auditor.sources.python import protocol

CPU_SECONDS = 30
MEMORY_BYTES = 2 << 30

# Run with -I, which keeps the working folder and PYTHONPATH, and so the audited project, off the module path.
# Our own package is loaded by its file name, because the folder that holds it may hold anything else too.
_BOOTSTRAP = """
import importlib.util, sys
package_file, cpu_seconds, memory_bytes, *library_folders = sys.argv[1:]
sys.path += [folder for folder in library_folders if folder not in sys.path]
spec = importlib.util.spec_from_file_location("auditor", package_file)
sys.modules["auditor"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["auditor"])
from auditor.sources.python.worker_main import main
main(int(cpu_seconds), int(memory_bytes))
"""


class Worker:
    """Starts its process when first needed, and again after each death. For one thread at a time."""

    def __init__(self, cpu_seconds: int = CPU_SECONDS, memory_bytes: int = MEMORY_BYTES) -> None:
        self._cpu_seconds = cpu_seconds
        self._memory_bytes = memory_bytes
        self._process: subprocess.Popen[bytes] | None = None
        self._ready = False

    def lower(self, data: bytes) -> bytes | Unreadable:
        """The encoded result for a file's content, or why there is none."""
        if self._process and self._process.poll() is not None:
            self.stop()
        try:
            process = self.start()
        except OSError as error:
            return Unreadable(f"the parser could not be started: {describe_os_error(error)}")
        assert process.stdin and process.stdout
        try:
            self._ready = self._ready or protocol.receive(process.stdout) == protocol.READY
            protocol.send(process.stdin, data)
            return protocol.receive(process.stdout)
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout=10)
            self.stop()
            if not self._ready:
                return Unreadable(f"the parser could not be started; check that {sys.executable} can import libcst")
            return Unreadable(self._cause_of_death(process.returncode))
        except BaseException:
            # The reply that is still on its way would be taken for the next file's.
            self.stop()
            raise

    def start(self) -> subprocess.Popen[bytes]:
        """Without waiting for it to be ready."""
        if self._process is None:
            self._process, self._ready = self._spawn(), False
        return self._process

    def interrupt(self) -> None:
        """Makes a `lower` that is running in another thread return now."""
        if process := self._process:
            process.kill()

    def stop(self) -> None:
        if process := self._process:
            process.kill()
            process.wait()
        self.disown()

    def disown(self) -> None:
        """Lets go of the process without ending it, as a forked child must."""
        process, self._process = self._process, None
        if process and process.stdin and process.stdout:
            process.stdin.close()
            process.stdout.close()
            process.poll()  # in a forked child, this tells Popen that there is nothing to wait for

    def _spawn(self) -> subprocess.Popen[bytes]:
        arguments = [auditor.__file__, str(self._cpu_seconds), str(self._memory_bytes), *_library_folders()]
        return subprocess.Popen(
            [sys.executable, "-I", "-c", _BOOTSTRAP, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )

    def _cause_of_death(self, status: int) -> str:
        try:
            cause = signal.Signals(-status).name
        except ValueError:
            cause = f"exit status {status}"
        if status == protocol.OUT_OF_TIME or cause == "SIGXCPU":
            return f"took too long to parse: the limit is {self._cpu_seconds} s of CPU time"
        # The native parser aborts when an allocation fails.
        if status == protocol.OUT_OF_MEMORY or cause == "SIGABRT":
            return f"took too much memory to parse: the limit is {self._memory_bytes >> 20:,} MiB"
        if status == protocol.INTERNAL_ERROR:
            return "the parser failed on this file with an internal error"
        return f"the parser crashed on this file ({cause})"


def _library_folders() -> list[str]:
    """Where our dependencies are if -I hides them, as it does after `pip install --user` or `--target`."""
    installed = [entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]
    return [*installed, str(Path(msgspec.__file__).parent.parent)]
