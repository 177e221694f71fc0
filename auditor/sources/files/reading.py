"""Reads files that may turn out to be anything: a pipe, a folder, a gigabyte of data."""

import operator
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from msgspec import Struct

from auditor.sources.files.decoding import decode
from auditor.sources.files.read_log import digest, note

DEFAULT_MAX_FILE_BYTES = 1_000_000


class Unreadable(Struct, frozen=True):
    """Why a file could not be used, as a phrase to follow its name."""

    reason: str


# What is read in place of a file, by its device and inode, so that all of its names give it. The threads and the
# forked workers of a scan must see it too.
_copies: dict[tuple[int, int], bytes] = {}


@contextmanager
def reading_copies(files: Mapping[str, bytes]) -> Iterator[None]:
    """Inside the block, these files seem to have this content."""
    copies = {identity(Path(path)): content for path, content in files.items()}
    _copies.update(copies)
    try:
        yield
    finally:
        for key in copies:
            _copies.pop(key, None)


def identity(path: Path) -> tuple[int, int]:
    """The same for a file and for every link to it."""
    status = path.stat()
    return status.st_dev, status.st_ino


def read_bytes(path: Path, limit: int = DEFAULT_MAX_FILE_BYTES) -> bytes | Unreadable:
    """The content of a regular file of at most `limit` bytes."""
    content = _read(path, limit)
    note(("content", str(path), str(limit)), content.reason if isinstance(content, Unreadable) else content)
    return content


def _read(path: Path, limit: int) -> bytes | Unreadable:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            return Unreadable("a folder, not a file")
        # Opening a pipe would wait for a writer.
        if not stat.S_ISREG(status.st_mode):
            return Unreadable("not a regular file")
        if status.st_size > limit:
            return Unreadable(f"too large: {status.st_size:,} bytes, and the limit is {limit:,}")
        return _copies.get((status.st_dev, status.st_ino)) or path.read_bytes()
    except OSError as error:
        return Unreadable(describe_os_error(error))
    except ValueError:
        return Unreadable("no file can have this name")


def read_text(path: Path, limit: int = DEFAULT_MAX_FILE_BYTES) -> str:
    """A file that is only context: empty if it cannot be read, and with every line end made a newline."""
    data = read_bytes(path, limit)
    return "" if isinstance(data, Unreadable) else decode(data)


def describe_os_error(error: OSError) -> str:
    return (error.strerror or type(error).__name__).lower()


def absolute(path: Path) -> Path:
    """`path` without `..`, and with its symbolic links kept, since they are the names that the user knows."""
    return Path(os.path.normpath(path.absolute()))


def relative_name(path: Path, root: Path) -> str:
    """The name of `path` in reports. One outside the root starts with `..`."""
    before, _, inside = str(path).partition(f"{root}/")
    if not before and inside.isascii() and ".." not in inside:
        return inside
    try:
        name = os.path.relpath(path, root)
    except ValueError:  # on another drive
        name = str(path)
    # JSON cannot hold the stand-ins for the bytes of a name that is not UTF-8.
    return os.fsencode(Path(name).as_posix()).decode(errors="backslashreplace")


def is_file(path: Path) -> bool:
    """`Path.is_file` raises on a name that is too long and inside a folder that may not be entered."""
    answer = os.path.isfile(path)  # noqa: PTH113
    note(("is file", str(path)), str(answer))
    return answer


def exists(path: Path) -> bool:
    """A broken link does."""
    answer = os.path.lexists(path)
    note(("exists", str(path)), str(answer))
    return answer


def is_folder(path: Path) -> bool:
    answer = os.path.isdir(path)  # noqa: PTH112
    note(("is folder", str(path)), str(answer))
    return answer


def is_there(path: Path) -> bool:
    """Whether a name stands for something to read. A pipe or a broken link does, so that reading it says why not."""
    return exists(path) and not is_folder(path)


def names_in(folder: Path) -> frozenset[str]:
    """What a folder holds that may be imported. It is read once, until `forget_names`."""
    names, answer = _names_in(str(folder))
    note(("names", str(folder)), answer)
    return names


def forget_names() -> None:
    _names_in.cache_clear()


@lru_cache(maxsize=16_384)
def _names_in(folder: str) -> tuple[frozenset[str], str]:
    try:
        listed = os.listdir(folder)  # noqa: PTH208
    except (OSError, ValueError):
        listed = []
    names = sorted(name for name in listed if name.endswith(".py") or ("." not in name and name != "__pycache__"))
    return frozenset(names), digest(os.fsencode("/".join(names)))


def folders_apart(first: Path, second: Path) -> int:
    """How many steps, up and then down, lead from one folder to the other."""
    shared = sum(takewhile(bool, map(operator.eq, first.parts, second.parts)))
    return len(first.parts) + len(second.parts) - 2 * shared
