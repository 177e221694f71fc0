"""Ends the first epoch early, so that a few steps pass a validation, a save and the start of a second epoch.

No loader changes its length, so schedules are the real job's. Every decision follows from the count of optimizer
steps, which all ranks share.
"""

from __future__ import annotations

from ..state import Probe
from ..tracing import milestones
from . import lightning, loaders, transformers
from .schedule import Schedule


def install(probe: Probe) -> None:
    schedule = Schedule(probe, milestones.watch(probe))
    passes = loaders.install(schedule)
    lightning.install(schedule)
    transformers.install(schedule, passes)
