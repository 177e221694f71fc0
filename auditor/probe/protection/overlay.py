"""A copy-on-write view of the file system, shared by the job's processes through a shadow folder.

What the job writes goes to `files/` in the shadow, under its full path. What it deletes gets a marker in `removed/`.
Everything here uses the functions that `os` had before they were redirected.
"""

from __future__ import annotations

import errno
import hashlib
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from os import chmod, getcwd, link, listdir, lstat, mkdir, readlink, rename, rmdir, symlink, unlink, utime
from os import open as os_open

_KERNEL_FOLDERS = ("/proc/", "/sys/", "/dev/")
_MOST_LINKS = 40
_STAGED = ".being-copied-"
# The time of change that tells a planted file from one that the job wrote. Archives refuse any before 1980.
PLANTED_AT = 10**9


def _status(path: str) -> os.stat_result | None:
    try:
        return lstat(path)
    except (OSError, ValueError):
        return None


def _is_folder(path: str) -> bool:
    status = _status(path)
    return status is not None and stat.S_ISDIR(status.st_mode)


def _failure(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


def _make_folders(path: str) -> None:
    if not _status(path):
        _make_folders(os.path.dirname(path))
        with suppress(FileExistsError):
            mkdir(path)


def copy_entry(original: str, copy: str, status: os.stat_result, *, keep_content: bool) -> None:
    # Another rank may be copying the same file.
    with suppress(FileExistsError):
        if stat.S_ISDIR(status.st_mode):
            mkdir(copy)
        elif stat.S_ISLNK(status.st_mode):
            symlink(readlink(original), copy)
        else:
            _copy_file(original, copy, status, keep_content=keep_content)


def _copy_file(original: str, copy: str, status: os.stat_result, *, keep_content: bool) -> None:
    """It appears whole, as another rank may open it at any moment."""
    staged = _staged(copy)
    try:
        with open(staged, "xb", opener=os_open) as target:
            if keep_content:
                with open(original, "rb", opener=os_open) as source:
                    while block := source.read(1 << 20):
                        target.write(block)
        chmod(staged, stat.S_IMODE(status.st_mode))
        utime(staged, ns=(status.st_atime_ns, status.st_mtime_ns))
        link(staged, copy)
    finally:
        with suppress(FileNotFoundError):
            unlink(staged)


def _staged(path: str) -> str:
    return os.path.join(os.path.dirname(path), _STAGED + os.urandom(8).hex())


def _move(source: str, destination: str) -> None:
    """The shadow may be on another disk, and Landlock's first version treats every other folder as one."""
    try:
        rename(source, destination)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    staged = _staged(destination)
    copy_entry(source, staged, lstat(source), keep_content=True)
    for name in listdir(source) if _is_folder(source) else ():
        _move(os.path.join(source, name), os.path.join(staged, name))
    rename(staged, destination)
    (rmdir if _is_folder(source) else unlink)(source)


class Overlay:
    """Apart from `resolve`, its methods take resolved paths, and return paths to give to the system."""

    def __init__(self, shadow: str, writable: Iterable[str]) -> None:
        self._files = os.path.join(shadow, "files")
        self._removed = os.path.join(shadow, "removed")
        self._writable = tuple(os.path.join(folder, "") for folder in writable)

    @property
    def untouched(self) -> bool:
        return _status(self._files) is None

    def as_seen(self, path: str) -> str:
        """The job's name for a path that may be in the shadow."""
        return (path[len(self._files) :] or "/") if (path + "/").startswith(self._files + "/") else path

    def resolve(self, path: str, *, follow: bool, folder: int | None = None) -> str:
        """Absolute and free of symbolic links, so that a file has one name and no link leads out of the shadow."""
        if not path.startswith("/"):
            path = f"{getcwd() if folder is None else readlink(f'/proc/self/fd/{folder}')}/{path}"
        pending = [part for part in reversed(self.as_seen(path).split("/")) if part]
        resolved, links = "/", 0
        while pending:
            if pending[-1] == ".." and not _is_folder(self.for_reading(resolved)):
                raise _failure(errno.ENOENT, path)
            resolved = os.path.normpath(os.path.join(resolved, pending.pop()))
            target = self._link_target(resolved) if (pending or follow) and not self._is_kernels(resolved) else None
            if target is not None:
                if (links := links + 1) > _MOST_LINKS:
                    raise _failure(errno.ELOOP, path)
                resolved = "/" if target.startswith("/") else os.path.dirname(resolved)
                pending += [part for part in reversed(self.as_seen(target).split("/")) if part]
        return resolved

    def is_guarded(self, path: str) -> bool:
        return not (path + "/").startswith(self._writable) and not self._is_kernels(path)

    def copy_of(self, path: str) -> str | None:
        return self._files + path if _status(self._files + path) else None

    def for_reading(self, path: str) -> str:
        if not self.is_guarded(path):
            return path
        copy = self._files + path
        if status := _status(copy):
            # A folder's copy holds only what has changed.
            return path if stat.S_ISDIR(status.st_mode) and _is_folder(path) and not self.is_removed(path) else copy
        return copy if self.is_removed(path) else path

    def for_writing(self, path: str, *, keep_content: bool) -> str:
        if not self.is_guarded(path):
            return path
        current = self.for_reading(path)
        status = _status(current)
        if status and stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            return current  # a pipe or a device has no content to lose
        parent = os.path.dirname(path)
        if not _is_folder(self.for_reading(parent)):
            raise _failure(errno.ENOENT, path)
        _make_folders(self._files + parent.rstrip("/"))
        if status and current == path:
            copy_entry(path, self._files + path, status, keep_content=keep_content)
        return self._files + path

    def plant_folder(self, path: str) -> None:
        _make_folders(self._files + path)

    def plant(self, path: str, content: bytes, *, replace: bool = False) -> None:
        """Adds a file that the job did not write. It appears whole. Only `replace` overwrites one in the shadow."""
        self.plant_folder(os.path.dirname(path))
        staged = _staged(self._files + path)
        with open(staged, "xb", opener=lambda name, flags: os_open(name, flags, 0o644)) as file:
            file.write(content)
        utime(staged, (PLANTED_AT, PLANTED_AT))
        if replace:
            rename(staged, self._files + path)
        else:
            with suppress(FileExistsError):
                link(staged, self._files + path)
            unlink(staged)

    def plant_alike(self, paths: Iterable[str], content: bytes) -> None:
        """As `plant`, and much faster: the files of one folder are hard links. Landlock may forbid others."""
        firsts: dict[str, str] = {}
        for path in paths:
            if (first := firsts.get(folder := os.path.dirname(path))) is None:
                # The first is none of them, since another process may give any its real content.
                firsts[folder] = first = _staged(path)
                self.plant(first, content)
            with suppress(FileExistsError):
                link(self._files + first, self._files + path)
        for first in firsts.values():
            unlink(self._files + first)

    def is_planted(self, path: str) -> bool:
        status = _status(self._files + path)
        return status is not None and status.st_mtime == PLANTED_AT

    def is_written(self, target: str) -> bool:
        """Whether a path that was given to the system is that of something which the job changed."""
        return (seen := self.as_seen(target)) != target and not self.is_planted(seen)

    def exists(self, path: str) -> bool:
        return _status(self.for_reading(path)) is not None

    def has_changes(self, folder: str) -> bool:
        return self.is_guarded(folder) and _is_folder(self._files + folder)

    def names_in(self, folder: str) -> list[str]:
        if not self.has_changes(folder):
            return listdir(self.for_reading(folder))
        originals = listdir(folder) if _is_folder(folder) else []
        kept = [name for name in originals if not self.is_removed(os.path.join(folder, name))]
        written = [name for name in listdir(self._files + folder) if not name.startswith(_STAGED)]
        return list(dict.fromkeys(kept + written))

    def remove(self, path: str, *, folder: bool) -> None:
        if not self.exists(path):
            raise _failure(errno.ENOENT, path)
        if _is_folder(self.for_reading(path)) != folder:
            raise _failure(errno.ENOTDIR if folder else errno.EISDIR, path)
        if folder and self.names_in(path):
            raise _failure(errno.ENOTEMPTY, path)
        self._hide_original(path)
        with suppress(FileNotFoundError):
            (rmdir if folder else unlink)(self._files + path)

    def move(self, source: str, destination: str) -> None:
        if not self.exists(source):
            raise _failure(errno.ENOENT, source)
        if source == destination:
            return
        # Checked here, because preparing the destination discards its content.
        is_folder = _is_folder(self.for_reading(source))
        if destination.startswith(source + "/"):
            raise _failure(errno.EINVAL, destination)
        if self.exists(destination) and _is_folder(self.for_reading(destination)) != is_folder:
            raise _failure(errno.ENOTDIR if is_folder else errno.EISDIR, destination)
        if is_folder and self.exists(destination) and self.names_in(destination):
            raise _failure(errno.ENOTEMPTY, destination)
        self._copy_tree(source)
        _move(self.for_writing(source, keep_content=True), self.for_writing(destination, keep_content=False))
        for path in filter(self.is_guarded, (source, destination)):
            self._hide_original(path)

    def _copy_tree(self, path: str) -> None:
        if self.is_guarded(path) and _is_folder(self.for_writing(path, keep_content=True)):
            for name in self.names_in(path):
                self._copy_tree(os.path.join(path, name))

    def _hide_original(self, path: str) -> None:
        if _status(path) and not self.is_removed(path):
            # The parent's copy is what tells a listing that the folder has changed.
            _make_folders(self._files + os.path.dirname(path).rstrip("/"))
            _make_folders(self._removed)
            os.close(os_open(self._marker(path), os.O_WRONLY | os.O_CREAT, 0o600))

    def is_removed(self, path: str) -> bool:
        """Itself, or a folder or link on the way to it."""
        if _status(self._removed):
            while path != "/":
                if _status(self._marker(path)):
                    return True
                path = os.path.dirname(path)
        return False

    def _marker(self, path: str) -> str:
        return os.path.join(self._removed, hashlib.sha256(os.fsencode(path)).hexdigest())

    def _link_target(self, path: str) -> str | None:
        copy = self._files + path
        status = _status(copy)
        if status is None:
            status, copy = _status(path), path
        if status is None or not stat.S_ISLNK(status.st_mode) or (copy == path and self.is_removed(path)):
            return None
        return readlink(copy)

    @staticmethod
    def _is_kernels(path: str) -> bool:
        return (path + "/").startswith(_KERNEL_FOLDERS) and not path.startswith("/dev/shm/")
