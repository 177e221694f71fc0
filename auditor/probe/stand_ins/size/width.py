"""Finds the settings that say how wide the blocks are, and divides them all by one factor.

A forward pass checks the result where the model takes token ids. Otherwise its shapes must vouch for it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import tee

from .calls import Setting
from .changes import Change, changes_between, is_closed, keeps_equal_sizes
from .drafts import Draft
from .outline import Pass, pass_through

NARROWEST = 128
# Up to here a setting is a number of heads, their size or a ratio, of which only one may be divided.
_LARGEST_FACTOR = 256
_MOST_HEADS = 64
_FEW_PLACES = 4
# Grouped products need rows of whole 16 bytes, in half precision too.
_ALIGNMENT = 8


def narrower(draft: Draft, *, is_needed: bool) -> Draft:
    whole = draft.changed({})
    forward = pass_through(whole.model) if whole else None
    if not forward and not is_needed:
        return draft
    search = _Search(draft, forward)
    return search.checked() or (is_needed and (search.unchecked() or search.inner())) or draft


class _Search:
    def __init__(self, draft: Draft, forward: Pass | None) -> None:
        self._draft, self._forward, self._width = draft, forward, draft.outline.width
        self._settings = [each for each in draft.call.settings if each not in draft.values]
        # Those of which no block keeps a trace.
        self._unheld: set[Setting] = set()
        effects = {each: self._effect(each) for each in self._settings}
        self._effects = {each: effect for each, effect in effects.items() if effect is not None}
        widths = sorted(filter(self._is_width, self._effects), key=lambda each: each.value)
        # By name, so that the stages of a U-Net keep their proportions.
        names = {each.name for each in widths if each.value > _LARGEST_FACTOR or each.value == self._width}
        self._large = [each for each in widths if each.name in names]
        self._factors = [each for each in widths if each not in self._large]
        divisors = range(self._width // NARROWEST, 1, -1)
        self._divisors = [each for each in divisors if self._width % (each * _ALIGNMENT) == 0]

    def checked(self) -> Draft | None:
        # Features that leave the model may face another one.
        if not self._forward or any(self._width in shape[-1:] for shape in self._forward.outputs):
            return None
        # The heads' size goes first, so that tensor parallelism finds as many heads as it expects.
        choices = [self._factors[-1:], [], self._factors[:-1], *map(self._namesakes, [0, *self._head_sizes()])]
        return next((each for each in self._divided(choices) if self._runs(each)), None)

    def unchecked(self) -> Draft | None:
        if self._forward:
            return None
        # Rotary embeddings may be tied to the heads' size, which is the largest factor.
        choices = [[], self._factors[:-1], *([each] for each in self._factors[:-1] or self._factors)]
        if any(each.value == self._width and len(each.paths) > _FEW_PLACES for each in self._settings):
            # Each layer has a config of its own, with all its sizes spelled out.
            choices = [self._namesakes(max(self._head_sizes(), default=0))]
        sound, again = tee(filter(self._is_sound, self._divided(choices)))
        # A block may read its heads from the config as it runs, so every setting is heeded if that can be done.
        safest = next((each for each in sound if self._keeps_heads(each, set())), None)
        return safest or next((each for each in again if self._keeps_heads(each, self._unheld)), None)

    def inner(self) -> Draft | None:
        """Only the sizes that never leave a block, such as that of its MLP."""
        values = {each: NARROWEST for each in self._large if each.value != self._width and self._is_inner(each)}
        found = self._draft.changed(values) if values else None
        is_safe = found and (self._runs(found) if self._forward else self._keeps_heads(found, self._unheld))
        return found if is_safe else None

    def _effect(self, setting: Setting) -> list[Change] | None:
        """None if it adds weights or counts something. Empty if it does nothing, or cannot change by itself."""
        effect: list[Change] | None = []
        # Twice a stage's width may equal the next one's, which then loses the projection between them.
        for value in (setting.value * 2, setting.value * 3, setting.value // 2):
            other = self._draft.changed({setting: value})
            if other and (effect := changes_between(self._draft.outline, other.outline)) is not None:
                if other.outline.held == self._draft.outline.held:
                    self._unheld.add(setting)
                is_count = other.outline.rows != self._draft.outline.rows or any(each.is_count for each in effect)
                return None if is_count else effect
        return effect

    def _is_width(self, setting: Setting) -> bool:
        """What the blocks only take in, such as the width of a text encoder's output, is none."""
        changes = self._effects[setting]
        in_blocks = [change for change in changes if change.weight.in_block]
        if self._forward and any(change.name not in self._forward.reached for change in in_blocks):
            return False
        return any(change.is_output for change in (changes if setting.value == self._width else in_blocks))

    def _is_inner(self, setting: Setting) -> bool:
        """It sets both what one layer gives and what the next takes."""
        changes = self._effects[setting]
        return all(each.weight.in_block for each in changes) and len({each.axis for each in changes}) > 1

    def _head_sizes(self) -> list[int]:
        values = {each.value for each in self._effects}
        return [size for size in sorted(values) if size <= _LARGEST_FACTOR and self._width / size in values]

    def _namesakes(self, head_size: int) -> list[Setting]:
        """A config may repeat a width, or hold the heads' size, where no weight shows it."""
        values = {each.value for each in self._large} | {self._width, head_size}
        return [each for each in self._effects if each.value in values]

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
        changes = changes_between(self._draft.outline, draft.outline) or []
        is_narrower = any(each.old == each.new * divisor == self._width for each in changes)
        return is_narrower and all(each.new * divisor * 2 > each.old for each in changes)

    def _runs(self, draft: Draft) -> bool:
        forward = pass_through(draft.model)
        return bool(forward and self._forward and forward.outputs == self._forward.outputs)

    def _is_sound(self, draft: Draft) -> bool:
        changes = changes_between(self._draft.outline, draft.outline) or []
        return is_closed(changes) and keeps_equal_sizes(self._draft.outline, changes)

    def _keeps_heads(self, draft: Draft, spared: set[Setting]) -> bool:
        """Any small setting that divides a width may be a number of heads, whose size must stay a multiple of 4."""
        counts = [
            each.value for each in set(self._settings) - spared - draft.values.keys() if each.value <= _MOST_HEADS
        ]
        return all(
            draft.values.get(width, width.value) % unit == 0
            for width in self._large
            for count in counts
            for unit in (count, count * (4 if width.value == self._width else 1))
            if width.value % unit == 0
        )


def _share(value: int, divisor: int) -> int:
    return value // divisor if value <= _LARGEST_FACTOR else math.ceil(value / divisor / _ALIGNMENT) * _ALIGNMENT
