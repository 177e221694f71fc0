"""Lets Python import the files that the job has written. The import system does not go through `os`."""

from __future__ import annotations

import importlib._bootstrap_external as finders
import os
from collections.abc import Callable
from functools import cache
from typing import Any

from ..tracing.patching import wrap
from .overlay import Overlay


class _System:
    """The import system's own `posix`, with two functions replaced."""

    def __init__(self, real: Any, **replaced: Callable[..., Any]) -> None:
        vars(self).update(vars(real), **replaced)


def install(overlay: Overlay) -> None:
    real = finders._os  # type: ignore[attr-defined]

    # Importing a framework asks after thousands of files, so each costs one look at the shadow and no more.
    @cache
    def real_folder(folder: str) -> str:
        return overlay.resolve(folder, follow=True)

    def changed(path: str) -> str | None:
        folder, name = os.path.split(os.path.abspath(path))
        return overlay.copy_of(os.path.join(real_folder(folder), name))

    def get_data(read: Callable[..., bytes], loader: Any, path: Any) -> bytes:
        return read(loader, changed(os.fspath(path)) or path)

    def stat(path: str) -> Any:
        return real.stat(changed(path) or path)

    def listdir(path: str) -> Any:
        return os.listdir(path) if changed(path) or overlay.as_seen(path) != path else real.listdir(path)

    finders._os = _System(real, stat=stat, listdir=listdir)  # type: ignore[attr-defined]
    wrap(finders.FileLoader, "get_data", get_data)
