"""Gives the lowered form of any Python file or notebook, from memory, the cache or a worker process."""

import contextlib
import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

import msgspec

from auditor.masking.secrets import Secrets
from auditor.sources.files import read_log
from auditor.sources.files.cache import Shelf, default_cache_dir, version_of
from auditor.sources.files.reading import DEFAULT_MAX_FILE_BYTES, Unreadable, read_bytes
from auditor.sources.python import ir, notebooks, protocol
from auditor.sources.python.worker import Worker

__all__ = ["ModuleStore", "Unreadable", "default_cache_dir"]

# The content of a file in; its encoded result out, or why the parser gave none.
Parser = Callable[[bytes], bytes | Unreadable]

MOST_FILES_TO_KEEP_PARSERS = 200

_PACKAGE = Path(__file__).parent
_LOWERING_CODE = (_PACKAGE, _PACKAGE.parent / "files", _PACKAGE.parent / "ignore_comments.py")


class ModuleStore:
    """Safe to use from several threads, and in a child forked between two calls. `cache_dir=None` keeps nothing."""

    def __init__(
        self, cache_dir: Path | None, *, max_file_bytes: int = DEFAULT_MAX_FILE_BYTES, workers: int = 1
    ) -> None:
        self._shelf = Shelf(cache_dir, "lowered") if cache_dir else None
        self._max_file_bytes = max_file_bytes
        self._secrets = Secrets()
        self._modules: dict[Path, tuple[ir.Module | Unreadable, read_log.Answers]] = {}
        # For each notebook, the number of each cell whose Python was not read, and why.
        self.cells_left_out: dict[Path, list[tuple[int, str]]] = {}
        # A forked child puts its parent's `parse_for_children` here, so that no file is parsed twice.
        self.parser: Parser = self._parse
        self._parsed_for_children: dict[str, bytes | Unreadable] = {}
        self._workers = [Worker() for _ in range(max(1, workers))]
        self._reset_sharing()
        _stores.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop_workers()
        if self._shelf:
            self._shelf.prune()

    def retire_grown_workers(self, likely_needed: Iterable[Path]) -> None:
        """Frees the memory of parsers that have read many files. One starts again for a file that is not loaded."""
        if len(self._modules) > MOST_FILES_TO_KEEP_PARSERS:
            self.preload(sorted(likely_needed))
            self._stop_workers()

    def expect(self, paths: Iterable[Path]) -> None:
        """Starts a parser if one of these needs it. It takes a while to be ready, and the caller has other work."""
        sources = (read_bytes(path, self._max_file_bytes) for path in paths if path.suffix == ".py")
        if any(isinstance(source, bytes) and not (self._shelf and _key(source) in self._shelf) for source in sources):
            with contextlib.suppress(OSError):  # the file that needs it will report that
                self._workers[-1].start()

    def load(self, path: Path) -> ir.Module | Unreadable:
        if path not in self._modules:
            with read_log.recording() as answers:
                self._modules.setdefault(path, (self._read(path), answers))
        module, answers = self._modules[path]
        read_log.repeat(answers)
        return module

    def preload(self, paths: Iterable[Path], on_progress: Callable[[int, int], None] | None = None) -> None:
        """Loads many files at once. `on_progress(done, total)` is called in this thread after each."""
        distinct = list(dict.fromkeys(paths))
        waiting: queue.SimpleQueue[Path | None] = queue.SimpleQueue()
        ended: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        stopped = threading.Event()

        def load_until_done() -> None:
            while (path := waiting.get()) and not stopped.is_set():
                try:
                    self.load(path)
                    ended.put(None)
                except BaseException as error:
                    ended.put(error)

        # The threads only wait for workers, and none outlives this call, so the caller may fork afterwards.
        threads = [threading.Thread(target=load_until_done) for _ in self._workers[: len(distinct)]]
        for item in (*distinct, *(None for _ in threads)):
            waiting.put(item)
        for thread in threads:
            thread.start()
        try:
            for done in range(1, len(distinct) + 1):
                if error := ended.get():
                    raise error
                if on_progress:
                    on_progress(done, len(distinct))
        except BaseException:
            finished = dict(self._modules)
            stopped.set()
            for worker in self._workers:
                worker.interrupt()
            for thread in threads:
                thread.join()
            # The files that were interrupted are not at fault.
            self._modules = finished
            raise
        for thread in threads:
            thread.join()

    def parse_for_children(self, source: bytes) -> bytes | Unreadable:
        key = _key(source)
        if key not in self._parsed_for_children:
            self._parsed_for_children[key] = self._parse(source)
        return self._parsed_for_children[key]

    def _stop_workers(self) -> None:
        for worker in self._workers:
            worker.stop()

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
            broken = [cell for cell in notebook.cells if isinstance(self._lower(notebook.alone(cell)), Unreadable)]
            if len(broken) < len(notebook.cells):
                left_out |= dict.fromkeys(broken, "it is not valid Python")
                whole = self._lower(notebook.python(tuple(cell for cell in notebook.cells if cell not in broken)))
        self.cells_left_out[path] = sorted((cell.number, reason) for cell, reason in left_out.items())
        return whole

    def _lower(self, source: bytes) -> ir.Module | Unreadable:
        if self._shelf and (cached := self._shelf.get(_key(source))):
            with contextlib.suppress(msgspec.DecodeError):
                return self._decode(cached)
        encoded = self.parser(source)
        # A death may be the machine's fault, so nothing that rests on it is cached.
        if isinstance(encoded, Unreadable):
            read_log.note_failure()
            return encoded
        # The tree holds every string of the file.
        if self._shelf and not self._secrets.is_in(source.decode(errors="replace")):
            self._shelf.put(_key(source), encoded)
        return self._decode(encoded)

    def _parse(self, source: bytes) -> bytes | Unreadable:
        worker = self._idle.get()
        try:
            return worker.lower(source)
        finally:
            self._idle.put(worker)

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


def _key(source: bytes) -> str:
    return read_log.digest(version_of(*_LOWERING_CODE).encode() + source)


_stores: weakref.WeakSet[ModuleStore] = weakref.WeakSet()


def _leave_workers_to_the_parent() -> None:
    for store in _stores:
        store._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_workers_to_the_parent)
