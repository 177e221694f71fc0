"""Records the paths that are changed from the lines that findings name, so that the ranks' can be compared."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ..file_names import portable
from ..protection.overlay import Overlay
from ..state import Probe
from ..tracing.patching import wrap
from ._watched import watched_lines

_MOST_PATHS = 200


def install(probe: Probe) -> None:
    reported: set[tuple[str, str, int]] = set()

    def report(path: str) -> None:
        for line in watched_lines(probe):
            if (path, *line) not in reported:
                reported.add((path, *line))
                probe.saw("FileChanged", path=portable(path.removeprefix(os.path.join(probe.orders.root, ""))))

    def change(original: Callable[..., Any], overlay: Overlay, /, *paths: str, **options: Any) -> Any:
        if len(reported) < _MOST_PATHS:
            with probe.journal.attempt("record a changed path"):
                report(paths[-1])
        return original(overlay, *paths, **options)

    # Every change that the job makes passes through the overlay, those of native writers included.
    for name in ("for_writing", "remove", "move") if probe.orders.watch else ():
        wrap(Overlay, name, change)
