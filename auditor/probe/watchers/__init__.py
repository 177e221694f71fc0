"""Each module here watches for one thing that a rule wants to know, and reports it with `Probe.saw`."""

from __future__ import annotations

from ..parts import install_parts
from ..state import Probe


def install(probe: Probe) -> None:
    probe.imports.after("torch", probe.models.start)
    probe.imports.after("torch", probe.model_calls.start)
    if probe.orders.measures:
        probe.imports.after("torch", probe.training_calls.start)
    install_parts(probe, __name__)
