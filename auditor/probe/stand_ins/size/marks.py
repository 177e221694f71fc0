"""Has each module of a small model remember how much larger it would have been."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from .plans import Plan

_ATTRIBUTE = "_audit_full_size"


class FullSize(NamedTuple):
    # How many times more numbers each of the module's own parameters would have, by name.
    growth: dict[str, float]
    # Likewise for its children, if it is a list of blocks.
    repeats: float


def mark(model: Any, plan: Plan) -> None:
    full, small = plan.full, plan.small
    for path, module in model.named_modules():
        names = {name: f"{path}.{name}".lstrip(".") for name in module._parameters}
        growth = {
            name: math.prod(full.weights[whole].shape) / max(math.prod(small.weights[whole].shape), 1)
            for name, whole in names.items()
            if whole in full.weights and whole in small.weights
        }
        # A plain tuple, so that a pickled model needs nothing of ours.
        vars(module)[_ATTRIBUTE] = growth, (full.stacks.get(path) or 1) / (small.stacks.get(path) or 1)


def full_size_of(module: Any) -> FullSize | None:
    return FullSize(*vars(module)[_ATTRIBUTE]) if _ATTRIBUTE in vars(module) else None
