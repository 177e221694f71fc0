"""Finds the settings that say how wide the blocks are, and divides them all by one factor.

A forward pass checks the result where the model takes token ids. Otherwise its shapes must vouch for it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from .calls import Setting
from .drafts import Draft
from .outline import Outline, Pass, Weight, pass_through

_NARROWEST = 128
# Up to here a setting is a number of heads, their size or a ratio, of which only one may be divided.
_LARGEST_FACTOR = 256
_MOST_HEADS = 64
# Grouped products need rows of whole 16 bytes, in half precision too.
_ALIGNMENT = 8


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


def narrower(draft: Draft, *, is_needed: bool) -> Draft:
    whole = draft.changed({})
    forward = whole and pass_through(whole.model)
    if not forward and not is_needed:
        return draft
    search = _Search(draft, forward)
    return search.checked() or (is_needed and (search.unchecked() or search.inner())) or draft


class _Search:
    def __init__(self, draft: Draft, forward: Pass | None) -> None:
        self._draft, self._forward, self._width = draft, forward, draft.outline.width
        self._settings = [each for each in draft.call.settings if each not in draft.values]
        effects = {each: self._effect(each) for each in self._settings}
        self._effects = {each: effect for each, effect in effects.items() if effect is not None}
        widths = sorted(filter(self._is_width, self._effects), key=lambda each: each.value)
        self._large = [each for each in widths if each.value > _LARGEST_FACTOR or each.value == self._width]
        self._factors = [each for each in widths if each not in self._large]
        divisors = range(self._width // _NARROWEST, 1, -1)
        self._divisors = [each for each in divisors if self._width % (each * _ALIGNMENT) == 0]

    def checked(self) -> Draft | None:
        # Features that leave the model may face another one.
        if not self._forward or any(self._width in shape[-1:] for shape in self._forward.outputs):
            return None
        # The heads' size goes first, so that tensor parallelism finds as many heads as it expects.
        choices = [self._factors[-1:], [], self._factors[:-1], *self._with_namesakes()]
        return next((each for each in self._divided(choices) if self._runs(each)), None)

    def unchecked(self) -> Draft | None:
        if self._forward:
            return None
        # Rotary embeddings may be tied to the heads' size, which is the largest factor.
        choices = [[], self._factors[:-1], *([each] for each in self._factors[:-1] or self._factors)]
        return next((each for each in self._divided(choices) if self._is_sound(each)), None)

    def inner(self) -> Draft | None:
        """Only the sizes that never leave a block, such as that of its MLP."""
        inner = [each for each in self._large if all(change.weight.in_block for change in self._effects[each])]
        values = {each: _NARROWEST for each in inner if each.value != self._width}
        found = self._draft.changed(values) if values else None
        return found if found and (not self._forward or self._runs(found)) else None

    def _effect(self, setting: Setting) -> list[Change] | None:
        """None if it adds weights or counts something. Empty if it does nothing, or cannot change by itself."""
        effect: list[Change] | None = []
        # Twice a stage's width may equal the next one's, which then loses the projection between them.
        for value in (setting.value * 2, setting.value * 3, setting.value // 2):
            other = self._draft.changed({setting: value})
            if other and (effect := _changes(self._draft.outline, other.outline)) is not None:
                return None if any(change.is_count for change in effect) else effect
        return effect

    def _is_width(self, setting: Setting) -> bool:
        """What the blocks only take in, such as the width of a text encoder's output, is none."""
        changes = self._effects[setting]
        in_blocks = [change for change in changes if change.weight.in_block]
        if self._forward and any(change.name not in self._forward.reached for change in in_blocks):
            return False
        return any(change.is_output for change in (changes if setting.value == self._width else in_blocks))

    def _with_namesakes(self) -> Iterator[list[Setting]]:
        """A config may repeat a width, or hold the heads' size, where no weight shows it."""
        large = {each.value for each in self._large} | {self._width}
        repeats = [each for each in self._effects if each.value in large]
        sizes = {each.value for each in self._effects if 32 <= each.value <= _LARGEST_FACTOR}
        for size in (0, *sorted(size for size in sizes if self._width % size == 0)):
            yield repeats + [each for each in self._effects if each.value == size]

    def _divided(self, choices: list[list[Setting]]) -> Iterator[Draft]:
        """The narrowest first."""
        for divisor in self._divisors:
            for chosen in dict.fromkeys(tuple(dict.fromkeys(self._large + each)) for each in choices):
                if any(each.value % divisor for each in chosen if each.value <= _LARGEST_FACTOR):
                    continue
                found = self._draft.changed({each: _share(each.value, divisor) for each in chosen})
                if found and self._is_divided_once(found, divisor):
                    yield found

    def _is_divided_once(self, draft: Draft, divisor: int) -> bool:
        changes = _changes(self._draft.outline, draft.outline) or []
        is_narrower = any(each.old == each.new * divisor == self._width for each in changes)
        return is_narrower and all(each.new * divisor * 2 > each.old for each in changes)

    def _runs(self, draft: Draft) -> bool:
        forward = pass_through(draft.model)
        return bool(forward and self._forward and forward.outputs == self._forward.outputs)

    def _is_sound(self, draft: Draft) -> bool:
        changes = _changes(self._draft.outline, draft.outline) or []
        return _is_closed(changes) and _keeps_equal_sizes(self._draft.outline, changes) and self._keeps_heads(draft)

    def _keeps_heads(self, draft: Draft) -> bool:
        """Any small setting that divides a width may be a number of heads, whose size must stay a multiple of 4."""
        counts = [each.value for each in self._settings if each.value <= _MOST_HEADS and each not in draft.values]
        return all(
            draft.values[width] % unit == 0
            for width in self._large
            for count in counts
            for unit in (count, count * 4)
            if width.value % unit == 0
        )


def _share(value: int, divisor: int) -> int:
    return value // divisor if value <= _LARGEST_FACTOR else math.ceil(value / divisor / _ALIGNMENT) * _ALIGNMENT


def _changes(before: Outline, after: Outline) -> list[Change] | None:
    if before.weights.keys() != after.weights.keys():
        return None
    return [
        Change(name, weight, axis, new)
        for name, weight in before.weights.items()
        for axis, (old, new) in enumerate(zip(weight.shape, after.weights[name].shape, strict=False))
        if old != new
    ]


def _is_closed(changes: list[Change]) -> bool:
    """Whether one layer leads into the new width and one out of it, so that inputs and outputs keep their sizes."""
    outer = [each for each in changes if not each.weight.in_block and each.weight.shape[1:]]
    gives = {each.name for each in outer if each.axis == 0 or each.weight.role == "table"}
    takes = {each.name for each in outer if each.axis == 1 and each.weight.role != "table"}
    return bool(gives - takes and takes - gives)


def _keeps_equal_sizes(outline: Outline, changes: list[Change]) -> bool:
    """The code may count on it, as when it reshapes the heads' output to the model's width."""
    changed = {(each.name, each.axis) for each in changes}
    blocks = outline.in_blocks.items()
    kept = {size for name, each in blocks for axis, size in enumerate(each.shape) if (name, axis) not in changed}
    return kept.isdisjoint(each.old for each in changes if each.weight.in_block)
