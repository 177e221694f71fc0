"""Sends Python's file operations through the overlay, so that the job sees its own writes and the user does not."""

from __future__ import annotations

import builtins
import errno
import io
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, update_wrapper
from typing import Any

from ..file_names import portable
from ..state import Probe
from . import generated_code, native_writers, programs
from .channel import ask
from .overlay import Overlay, copy_entry

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_READERS = ("access", "statvfs", "chdir", "listxattr", "getxattr")
_LINK_READERS = ("lstat", "readlink")
_EDITORS = ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr")
_CAPABILITIES = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids)

Function = Callable[..., Any]


class Replacement:
    """Like the built-in that it replaces, and unlike a function, it does not turn into a method inside a class."""

    def __init__(self, module: Any, name: str, handler: Function) -> None:
        self._original = getattr(module, name)
        self._handler = handler
        update_wrapper(self, self._original)
        self.__module__, self.__qualname__ = module.__name__, name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        while True:
            # A signal can interrupt a call that waits for the guardian, which these calls never expect.
            try:
                return self._handler(self._original, *args, **kwargs)
            except InterruptedError:
                continue

    def __reduce__(self) -> str:
        return self.__qualname__


class _Entry:
    """An `os.DirEntry` of a folder that has changed."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name = name
        self.path = os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path) and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        return os.path.islink(self.path)

    def is_junction(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self.path).st_ino


class _Listing(Iterator[_Entry]):
    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _is_path(value: object) -> bool:
    """Descriptors, the empty path and wrong types go to the real function as they are."""
    return isinstance(value, (str, bytes, os.PathLike)) and bool(os.fspath(value))


def _call_as(path: Any, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """An error names the path that the job gave."""
    try:
        return function(*args, **kwargs)
    except OSError as error:
        error.filename = os.fspath(path)
        raise


class Redirector:
    """Each handler takes the real function, then that function's own arguments."""

    def __init__(self, overlay: Overlay, probe: Probe) -> None:
        self._overlay = overlay
        self._scratch = probe.orders.scratch
        self._listeners = probe.on_file_use
        self._suppliers = probe.before_read
        self._thread = threading.local()

    def _announce(self, use: str, path: Any, folder: int | None = None) -> None:
        # The suppliers look at files too.
        if self._suppliers and _is_path(path) and folder is None and not getattr(self._thread, "supplies", False):
            self._thread.supplies = True
            try:
                for supply in self._suppliers:
                    supply(use, os.fsdecode(path))
            finally:
                self._thread.supplies = False

    def _tell(self, use: str, resolved: str) -> None:
        if not resolved.startswith(("/dev/", "/proc/", "/sys/")):
            for listen in self._listeners:
                listen(use, resolved)

    def _resolve(self, path: Any, *, follow: bool, folder: int | None = None) -> str:
        return self._overlay.resolve(os.fsdecode(path), follow=follow, folder=folder)

    def to_read(self, path: Any, *, follow: bool = True, folder: int | None = None) -> Any:
        if not _is_path(path) or self._overlay.untouched:
            return path
        found = self._overlay.for_reading(self._resolve(path, follow=follow, folder=folder))
        return os.fsencode(found) if isinstance(os.fspath(path), bytes) else found

    def to_load(self, path: Any, *, follow: bool = True, folder: int | None = None) -> Any:
        """As `to_read`, for a file's contents. Listeners hear of it if the job has changed that file."""
        self._announce("open", path, folder)
        target = self.to_read(path, follow=follow, folder=folder)
        if target is not path and self._overlay.is_written(copy := os.fsdecode(target)):
            self._tell("read", self._overlay.as_seen(copy))
        return target

    def to_write(
        self, path: Any, *, keep_content: bool, follow: bool = True, folder: int | None = None, use: str = "edit"
    ) -> Any:
        if not _is_path(path):
            return path
        resolved = self._resolve(path, follow=follow, folder=folder)
        self._tell(use, resolved)
        return _call_as(path, self._overlay.for_writing, resolved, keep_content=keep_content)

    def open(self, real: Function, /, file: Any, *args: Any, **kwargs: Any) -> Any:
        # Through an opener the file keeps the name that the job gave it. The job's own opener calls `os.open`.
        if _is_path(file) and len(args) < 7 and kwargs.get("opener") is None:
            kwargs["opener"] = lambda path, flags: os.open(path, flags, 0o666)
        return real(file, *args, **kwargs)

    def os_open(self, real: Function, /, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> Any:
        follow = not flags & (os.O_NOFOLLOW | os.O_EXCL)
        if flags & _WRITING:
            keep = not flags & (os.O_TRUNC | os.O_EXCL)
            if flags & os.O_EXCL:
                self._refuse_existing(path, dir_fd)
            use = "append" if flags & os.O_APPEND else "write" if flags & os.O_TRUNC else "edit"
            target = self.to_write(path, keep_content=keep, follow=follow, folder=dir_fd, use=use)
        else:
            target = self.to_load(path, follow=follow, folder=dir_fd)
        return _call_as(path, real, target, flags, mode, dir_fd=dir_fd) if _is_path(path) else real(path, flags)

    def read(self, follow: bool, real: Function, /, path: Any = None, *args: Any, **kwargs: Any) -> Any:
        target = self.to_read(path, follow=kwargs.get("follow_symlinks", follow), folder=kwargs.get("dir_fd"))
        return real(path, *args, **kwargs) if target is path else _call_as(path, real, target, *args, **kwargs)

    def stat(self, real: Function, /, path: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._announce("stat", path, kwargs.get("dir_fd"))
        try:
            return self.read(True, real, path, *args, **kwargs)
        except FileNotFoundError:
            if _is_path(path):
                with suppress(OSError):
                    self._tell("miss", self._resolve(path, follow=True, folder=kwargs.get("dir_fd")))
            raise

    def edit(self, real: Function, /, path: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_path(path):
            return real(path, *args, **kwargs)
        follow, folder = kwargs.get("follow_symlinks", True), kwargs.get("dir_fd")
        target = self.to_write(path, keep_content=True, follow=follow, folder=folder)
        return _call_as(path, real, target, *args, **kwargs)

    def create(self, real: Function, /, path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> Any:
        return _call_as(path, real, self._new(path, dir_fd), *args, **kwargs)

    def symlink(self, real: Function, /, src: Any, dst: Any, *args: Any, dir_fd: int | None = None, **kw: Any) -> Any:
        self._refuse_existing(dst, dir_fd)
        if _is_path(src) and _is_path(dst) and self._completes_a_download(os.fsdecode(src), dst, dir_fd):
            return None
        return _call_as(dst, real, src, self._new(dst, dir_fd), *args, **kw)

    def _completes_a_download(self, target: str, link: Any, folder: int | None) -> bool:
        """If so, the guardian has put the file and the link into the real cache."""
        resolved = self._resolve(link, follow=False, folder=folder)
        if "/snapshots/" not in resolved or not self._overlay.is_guarded(resolved):
            return False
        return bool(ask(self._scratch, what="keep", target=[portable(resolved), portable(target)]))

    def link(self, real: Function, /, src: Any, dst: Any, **options: Any) -> Any:
        # A hard link to the original would be a way to change it.
        source = self.to_write(src, keep_content=True, folder=options.get("src_dir_fd"))
        target = self._new(dst, options.get("dst_dir_fd"))
        try:
            return _call_as(src, real, source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            return copy_entry(source, target, os.lstat(source), keep_content=True)

    def _new(self, path: Any, folder: int | None) -> Any:
        self._refuse_existing(path, folder)
        return self.to_write(path, keep_content=False, follow=False, folder=folder)

    def _refuse_existing(self, path: Any, folder: int | None) -> None:
        if _is_path(path) and self._overlay.exists(self._resolve(path, follow=False, folder=folder)):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(path))

    def remove(self, is_folder: bool, real: Function, /, path: Any, *, dir_fd: int | None = None) -> None:
        if not _is_path(path):
            real(path)
            return
        resolved = self._resolve(path, follow=False, folder=dir_fd)
        self._tell("remove", resolved)
        if self._overlay.is_guarded(resolved):
            _call_as(path, self._overlay.remove, resolved, folder=is_folder)
        else:
            _call_as(path, real, resolved)

    def rename(self, real: Function, /, src: Any, dst: Any, **folders: int | None) -> None:
        if not (_is_path(src) and _is_path(dst)):
            real(src, dst)
            return
        source = self._resolve(src, follow=False, folder=folders.get("src_dir_fd"))
        self._tell("move", source)
        _call_as(src, self._overlay.move, source, self._resolve(dst, follow=False, folder=folders.get("dst_dir_fd")))

    def listdir(self, real: Function, /, path: Any = ".") -> Any:
        path = "." if path is None else path
        self._announce("list", path)
        if not _is_path(path) or self._overlay.untouched:
            return real(path)
        names = _call_as(path, self._overlay.names_in, self._resolve(path, follow=True))
        return [os.fsencode(name) for name in names] if isinstance(os.fspath(path), bytes) else names

    def scandir(self, real: Function, /, path: Any = ".") -> Any:
        path = "." if path is None else path
        self._announce("list", path)
        if not _is_path(path) or self._overlay.untouched:
            return real(path)
        resolved = self._resolve(path, follow=True)
        unchanged = not self._overlay.has_changes(resolved) and self._overlay.for_reading(resolved) == resolved
        # The real function would not find a path that runs through the shadow, or starts there.
        if unchanged and os.path.normpath(os.path.join(_real_getcwd(), os.fsdecode(path))) == resolved:
            return real(path)
        return _Listing([_Entry(os.fspath(path), name) for name in os.listdir(path)])

    def getcwd(self, real: Function, /) -> str:
        return self._overlay.as_seen(real())


_real_getcwd = os.getcwd


def install(probe: Probe) -> None:
    overlay = Overlay(probe.orders.shadow, probe.orders.writable)
    redirector = Redirector(overlay, probe)
    handlers: dict[str, Function] = {
        **dict.fromkeys(_READERS, partial(redirector.read, True)),
        **dict.fromkeys(_LINK_READERS, partial(redirector.read, False)),
        **dict.fromkeys(_EDITORS, redirector.edit),
        **dict.fromkeys(("mkdir", "mkfifo"), redirector.create),
        **dict.fromkeys(("remove", "unlink"), partial(redirector.remove, False)),
        **dict.fromkeys(("rename", "replace"), redirector.rename),
        "stat": redirector.stat,
        "rmdir": partial(redirector.remove, True),
        "open": redirector.os_open,
        "symlink": redirector.symlink,
        "link": redirector.link,
        "listdir": redirector.listdir,
        "scandir": redirector.scandir,
        "getcwd": redirector.getcwd,
    }
    # Python 3.10's pathlib keeps its own references, if something has imported it already.
    accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
    for name, handler in handlers.items():
        if hasattr(os, name):
            replacement = Replacement(os, name, handler)
            for capability in _CAPABILITIES:
                # Walking a tree by descriptor would miss the shadow, so the standard library is told not to.
                if getattr(os, name) in capability and name not in ("scandir", "listdir"):
                    capability.add(replacement)
            setattr(os, name, replacement)
            if name in vars(accessor or object):
                setattr(accessor, name, replacement)
    builtins.open = io.open = Replacement(io, "open", redirector.open)
    if accessor:
        accessor.open = io.open
    probe.imports.after("shutil", _remove_trees_by_name)
    native_writers.install(probe, redirector.to_load, redirector.to_write)
    programs.install(probe, redirector.to_read)
    generated_code.install(overlay)


def _remove_trees_by_name(shutil: Any) -> None:
    """It has made its choice already if it was imported before the probe."""
    shutil._use_fd_functions = False
    if hasattr(shutil, "_rmtree_impl"):
        shutil._rmtree_impl = shutil._rmtree_unsafe
