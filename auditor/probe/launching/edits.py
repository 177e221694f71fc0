"""Has Python run the fixed copy of a file. The copy is in the shadow, where only `open` would find it."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from typing import Any

from ..orders import Orders
from ..protection.overlay import Overlay
from ..tracing.frames import PROBE_FOLDER
from ..tracing.patching import wrap

_RUNNER = os.path.join(PROBE_FOLDER, "boot", "run_edited_script.py")


def install(orders: Orders) -> None:
    """Before any other part, since the process may start again."""
    if not orders.edited:
        return
    # With no writable folders: the copy of a file in one is in the shadow too.
    shadow = Overlay(orders.shadow, writable=())

    def open_code(real: Callable[[str], Any], path: str) -> Any:
        name = os.path.realpath(path)
        return io.FileIO(shadow.for_reading(name)) if name in orders.edited else real(path)

    def get_code(real: Callable[..., Any], loader: Any, name: str) -> Any:
        if os.path.realpath(loader.path) not in orders.edited:
            return real(loader, name)
        with io.open_code(loader.path) as file:
            return loader.source_to_code(file.read(), loader.path)

    # The interpreter reads its script in C, whoever started it: a launcher, a shell, or Lightning for its other ranks.
    # One that is handed the copy's own path takes the original's, by which its frames and its neighbours are found.
    script = shadow.as_seen(sys.argv[0])
    if os.path.realpath(script) in orders.edited:
        options = sys.orig_argv[1 : -len(sys.argv)]
        os.execv(sys.executable, [sys.executable, *options, _RUNNER, script, *sys.argv[1:]])
    # `runpy` reads with this, and so a spawned child does.
    wrap(io, "open_code", open_code)
    wrap(SourceFileLoader, "get_code", get_code)
