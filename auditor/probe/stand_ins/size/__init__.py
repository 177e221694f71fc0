"""Makes a model small that does not fit in RAM, by changing the integers from which it is built."""

from __future__ import annotations

from ...state import Probe
from . import builders, constructors, excess, loading, thresholds
from .logits import Logits
from .shrinker import Shrinker


def install(probe: Probe) -> None:
    if probe.orders.backend == "estimate":
        return
    logits = Logits(probe)
    shrinker = Shrinker(probe, logits)
    probe.imports.after("torch", logits.start)
    probe.pretrained.edits.append(shrinker.edit_pretrained)
    probe.pretrained.is_made_small = shrinker.shrinks
    for part in (constructors, builders, excess, loading, thresholds):
        part.install(probe, shrinker)
