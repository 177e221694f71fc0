"""Records the processes that multiprocessing starts, and whether the starter is a child still importing the script."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ..state import Probe
from ..tracing.patching import wrap

_MOST_STARTS = 32


def install(probe: Probe) -> None:
    starts = 0

    def start(original: Callable[[Any], None], process: Any) -> None:
        nonlocal starts
        starts += 1
        if starts <= _MOST_STARTS:
            with probe.journal.attempt("note the start of a process"):
                package = sys.modules["multiprocessing"]
                # Without `allow_none`, asking would fix the method before the script has chosen one.
                method = getattr(process, "_start_method", None) or package.get_start_method(allow_none=True)
                importing = bool(getattr(package.current_process(), "_inheriting", False))
                probe.saw(
                    "ProcessStart", method=method or package.get_all_start_methods()[0], while_importing=importing
                )
        original(process)

    probe.imports.after("multiprocessing.process", lambda module: wrap(module.BaseProcess, "start", start))
