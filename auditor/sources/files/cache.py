"""The cache's folder. Entries are data with a checksum, never pickles, which could run code."""

import contextlib
import functools
import os
import sys
import tempfile
import time
import zlib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from auditor.sources.files.read_log import digest, recording
from auditor.sources.files.reading import Unreadable, read_bytes

KEPT_DAYS = 30
_DAY_SECONDS = 24 * 60 * 60
_MAX_ENTRY_BYTES = 1 << 30
_SUFFIX = ".entry"
_LIBRARIES = ("libcst", "msgspec", "hjson", "packaging", "pathspec", "ruamel", "tree_sitter")


def default_cache_dir() -> Path:
    if override := os.environ.get("AUDIT_CACHE_DIR"):
        return Path(os.path.expanduser(override))  # noqa: PTH111 (pathlib raises for an unknown user)
    import platformdirs

    return platformdirs.user_cache_path("training-auditor", appauthor=False)


class Shelf:
    """One kind of entry. A shelf that is missing, damaged, read-only or in use by others only costs time."""

    def __init__(self, cache_dir: Path, name: str) -> None:
        self._folder = cache_dir.absolute() / name

    def __contains__(self, key: str) -> bool:
        return os.path.lexists(self._path(key))

    def get(self, key: str) -> bytes | None:
        with recording():  # the cache is no part of the project
            stored = read_bytes(self._path(key), _MAX_ENTRY_BYTES)
        if isinstance(stored, Unreadable):
            return None
        checksum, _, content = stored.partition(b"\n")
        return content if checksum == _checksum(key, content) else None

    def put(self, key: str, content: bytes) -> None:
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            descriptor, temporary = tempfile.mkstemp(dir=self._folder, suffix=_SUFFIX)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(_checksum(key, content) + b"\n" + content)
                Path(temporary).replace(self._path(key))
            finally:
                Path(temporary).unlink(missing_ok=True)

    def prune(self) -> None:
        """Deletes old entries, at most once a day."""
        mark, now = self._folder / "pruned", time.time()
        with contextlib.suppress(OSError):
            if mark.exists() and now - mark.stat().st_mtime < _DAY_SECONDS:
                return
            mark.touch()
            for entry in self._folder.glob(f"*{_SUFFIX}"):
                with contextlib.suppress(OSError):
                    if now - entry.stat().st_mtime > KEPT_DAYS * _DAY_SECONDS:
                        entry.unlink()

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}{_SUFFIX}"


def _checksum(key: str, content: bytes) -> bytes:
    return b"%08x" % zlib.crc32(content, zlib.crc32(key.encode()))


@functools.cache
def version_of(*code: Path) -> str:
    """A digest of these files and folders, of Python and of our libraries, so nobody has a number to raise."""
    installed = Path(msgspec.__file__).parent.parent
    libraries = sorted(name for name in os.listdir(installed) if name.lower().startswith(_LIBRARIES))  # noqa: PTH208
    parts = [f"{sys.version_info[:2]} {libraries}".encode()]
    for file in (file for path in code for file in _source_files(path)):
        with contextlib.suppress(OSError), open(file, "rb") as source:  # noqa: PTH123
            parts.append(source.read())
    return digest(b"\0".join(parts))


def _source_files(path: Path) -> Iterable[str]:
    """Plain strings, since a `Path` for each of several hundred files would show in the time of a cached scan."""
    if path.is_file():
        return [str(path)]
    files = (f"{folder}{os.sep}{name}" for folder, _, names in os.walk(path) for name in names)
    return sorted(file for file in files if "__pycache__" not in file)
