"""A missing checkpoint becomes an empty one, and gets its weights when a model loads it."""

from __future__ import annotations

from ...state import Probe
from . import distributed, files, folders, loading, readers


def install(probe: Probe) -> None:
    for part in (files, folders, readers, loading, distributed):
        part.install(probe)
    if probe.orders.backend == "estimate":
        # In a dry run, the watchers have done so.
        probe.imports.after("torch", probe.models.start)
