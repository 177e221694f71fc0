"""Gives the lowered form of any Python file or notebook, from memory, the cache or a worker process."""

import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Self

import msgspec
import platformdirs

from auditor.sources import notebooks
from auditor.sources.files import DEFAULT_MAX_FILE_BYTES, Unreadable, read_bytes
from auditor.sources.python import ir, protocol
from auditor.sources.python.cache import LoweringCache
from auditor.sources.python.worker import Worker

__all__ = ["ModuleStore", "Unreadable", "default_cache_dir"]


def default_cache_dir() -> Path:
    if override := os.environ.get("AUDIT_CACHE_DIR"):
        return Path(override).expanduser()
    return platformdirs.user_cache_path("training-auditor", appauthor=False)


class ModuleStore:
    """Safe to use from several threads, and in a child forked between two calls. `cache_dir=None` keeps nothing."""

    def __init__(
        self, cache_dir: Path | None, *, max_file_bytes: int = DEFAULT_MAX_FILE_BYTES, workers: int = 1
    ) -> None:
        self._cache = LoweringCache(cache_dir) if cache_dir else None
        self._max_file_bytes = max_file_bytes
        self._modules: dict[Path, ir.Module | Unreadable] = {}
        # For each notebook, the number of each cell whose Python was not read, and why.
        self.cells_left_out: dict[Path, list[tuple[int, str]]] = {}
        self._workers = [Worker() for _ in range(max(1, workers))]
        self._reset_sharing()
        _stores.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()

    def load(self, path: Path) -> ir.Module | Unreadable:
        if path in self._modules:
            return self._modules[path]
        return self._modules.setdefault(path, self._read(path))

    def preload(self, paths: Iterable[Path], on_progress: Callable[[int, int], None] | None = None) -> None:
        """Loads many files at once. `on_progress(done, total)` is called in this thread after each."""
        distinct = list(dict.fromkeys(paths))
        # The threads only wait for workers, and none outlives this call, so the caller may fork afterwards.
        with ThreadPoolExecutor(len(self._workers)) as threads:
            try:
                for done, future in enumerate(as_completed([threads.submit(self.load, path) for path in distinct]), 1):
                    future.result()
                    if on_progress:
                        on_progress(done, len(distinct))
            except BaseException:
                finished = dict(self._modules)
                threads.shutdown(wait=False, cancel_futures=True)
                for worker in self._workers:
                    worker.interrupt()
                threads.shutdown()
                # The files that were interrupted are not at fault.
                self._modules = finished
                raise

    def _read(self, path: Path) -> ir.Module | Unreadable:
        if path.suffix == notebooks.SUFFIX:
            return self._read_notebook(path)
        source = read_bytes(path, self._max_file_bytes)
        return source if isinstance(source, Unreadable) else self._lower(source)

    def _read_notebook(self, path: Path) -> ir.Module | Unreadable:
        """A cell that does not parse costs only itself, as in the notebook."""
        notebook = notebooks.read_notebook(path)
        if isinstance(notebook, Unreadable):
            return notebook
        if (size := sum(map(len, notebook.lines))) > self._max_file_bytes:
            return Unreadable(f"too large: {size:,} characters of code, and the limit is {self._max_file_bytes:,}")
        left_out = {cell: f"it writes the script {name}" for cell, name in notebook.scripts_written()}
        whole = self._lower(notebook.python(notebook.cells))
        if isinstance(whole, Unreadable):
            broken = [cell for cell in notebook.cells if isinstance(self._lower(notebook.python((cell,))), Unreadable)]
            if len(broken) < len(notebook.cells):
                left_out |= dict.fromkeys(broken, "it is not valid Python")
                whole = self._lower(notebook.python(tuple(cell for cell in notebook.cells if cell not in broken)))
        self.cells_left_out[path] = sorted((cell.number, reason) for cell, reason in left_out.items())
        return whole

    def _lower(self, source: bytes) -> ir.Module | Unreadable:
        if self._cache and (cached := self._cache.get(source)):
            try:
                return self._decode(cached)
            except msgspec.DecodeError:
                pass
        worker = self._idle.get()
        try:
            encoded = worker.lower(source)
        finally:
            self._idle.put(worker)
        # A death may be the machine's fault, so it is not cached.
        if isinstance(encoded, Unreadable):
            return encoded
        if self._cache:
            self._cache.put(source, encoded)
        return self._decode(encoded)

    def _decode(self, encoded: bytes) -> ir.Module | Unreadable:
        with self._decoding:  # it may move the recursion limit, which all threads share
            return protocol.decode_result(encoded)

    def _reset_sharing(self) -> None:
        self._decoding = threading.Lock()
        # Last in, first out: a second process starts only while the first is busy.
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def _after_fork(self) -> None:
        for worker in self._workers:
            worker.disown()
        self._reset_sharing()


_stores: weakref.WeakSet[ModuleStore] = weakref.WeakSet()


def _leave_workers_to_the_parent() -> None:
    for store in _stores:
        store._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_workers_to_the_parent)
