"""Tells whether the job is under a line that a finding names."""

from __future__ import annotations

import sys

from ..state import Probe
from ..tracing.frames import Line, frames_above


def watched_lines(probe: Probe) -> tuple[Line, ...]:
    """Those on the calling thread's stack."""
    found = []
    for frame in frames_above(sys._getframe(1)):
        path = probe.files.path_of(frame.f_code.co_filename)
        if path and any(first <= frame.f_lineno <= last for first, _, last, _ in probe.orders.watch.get(path, ())):
            found.append((path, frame.f_lineno))
    return tuple(found)
