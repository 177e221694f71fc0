"""Records the paths that are changed from the lines that findings name, so that the ranks' can be compared."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from ..frames import frames_above
from ..overlay import Overlay
from ..patching import wrap
from ..state import Probe

_MOST_PATHS = 200


def install(probe: Probe) -> None:
    watched = probe.orders.watch
    reported: set[tuple[str, str, int]] = set()

    def report(path: str) -> None:
        for frame in frames_above(sys._getframe()):
            file = probe.files.path_of(frame.f_code.co_filename)
            if file and frame.f_lineno in watched.get(file, ()) and (path, file, frame.f_lineno) not in reported:
                reported.add((path, file, frame.f_lineno))
                inside = path.startswith(os.path.join(probe.orders.root, ""))
                probe.saw("FileChanged", path=os.path.relpath(path, probe.orders.root) if inside else path)

    def change(original: Callable[..., Any], overlay: Overlay, /, *paths: str, **options: Any) -> Any:
        if len(reported) < _MOST_PATHS:
            with probe.journal.attempt("record a changed path"):
                report(paths[-1])
        return original(overlay, *paths, **options)

    # Every change that the job makes passes through the overlay, those of native writers included.
    for name in ("for_writing", "remove", "move") if watched else ():
        wrap(Overlay, name, change)
