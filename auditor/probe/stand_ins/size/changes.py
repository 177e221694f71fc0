"""How the weights of two builds of one model differ in shape."""

from __future__ import annotations

from typing import NamedTuple

from .outline import Outline, Weight


class Change(NamedTuple):
    """Of one axis of a weight."""

    name: str
    weight: Weight
    axis: int
    new: int

    @property
    def old(self) -> int:
        return self.weight.shape[self.axis]

    @property
    def is_count(self) -> bool:
        """Of tokens, positions or experts."""
        return self.axis == 0 and self.weight.role != "layer"

    @property
    def is_output(self) -> bool:
        return self.axis == 0 or self.weight.role == "experts"


def changes_between(before: Outline, after: Outline) -> list[Change] | None:
    if before.weights.keys() != after.weights.keys():
        return None
    return [
        Change(name, weight, axis, new)
        for name, weight in before.weights.items()
        for axis, (old, new) in enumerate(zip(weight.shape, after.weights[name].shape, strict=False))
        if old != new
    ]


def is_closed(changes: list[Change]) -> bool:
    """Whether one layer leads into the new width and one out of it, so that inputs and outputs keep their sizes."""
    outer = [each for each in changes if not each.weight.in_block and each.weight.shape[1:]]
    gives = {each.name for each in outer if each.axis == 0 or each.weight.role == "table"}
    takes = {each.name for each in outer if each.axis == 1 and each.weight.role != "table"}
    return bool(gives - takes and takes - gives)


def keeps_equal_sizes(outline: Outline, changes: list[Change]) -> bool:
    """The code may count on it, as when it reshapes the heads' output to the model's width."""
    changed = {(each.name, each.axis) for each in changes}
    blocks = outline.in_blocks.items()
    kept = {size for name, each in blocks for axis, size in enumerate(each.shape) if (name, axis) not in changed}
    return kept.isdisjoint(each.old for each in changes if each.weight.in_block)
