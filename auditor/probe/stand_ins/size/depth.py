"""Finds the settings that say how often a block is repeated, and lowers each as far as every kind of block stays."""

from __future__ import annotations

import re
from typing import Any

from .calls import Call, Edits, Setting, is_list
from .drafts import Draft
from .outline import Outline

_FEWEST = 2
# The longest period at which a rare kind of block is looked for.
_MOST = 12
_MOST_KINDS = 4


def shallower(draft: Draft) -> Draft:
    lengths = set(draft.outline.stacks.values())
    # A depth may be shared by two stacks, or leave out the first and the last block.
    likely = [each for each in draft.call.settings if _FEWEST < each.value <= 2 * max(lengths) + 2]
    # Trials are quick once the real depth is cut.
    for setting in sorted(likely, key=lambda each: each.value not in lengths):
        draft = _cut(draft, setting) or draft
    return draft


def _cut(draft: Draft, setting: Setting) -> Draft | None:
    whole, kinds = draft.outline, _kinds(draft.outline, draft.outline)
    per_block, positions = _per_block(draft.call, setting), _positions(draft.call, setting)
    fewest = max(_FEWEST, *map(_covering, per_block.values()), *map(len, positions.values()), 0)
    for count in range(fewest, min(setting.value, max(fewest, _MOST) + 1)):
        lists: Edits = dict.fromkeys(per_block, count)
        for path, old in positions.items():
            end = count + (old[-1] == setting.value)
            lists[path] = type(old)(range(end - len(old), end))
        cut = draft.changed({setting: count}, lists)
        if cut is None and setting.value in whole.stacks.values():
            continue
        lengths = _shortened(whole, cut.outline) if cut else []
        # A new shape means a width, or a number of experts, which their router depends on.
        if cut is None or not lengths or not (kept := _kinds(cut.outline, whole)) <= kinds:
            return None
        if kept == kinds and min(lengths) >= _FEWEST and cut.outline.in_blocks:
            return cut
    return None


def _shortened(whole: Outline, cut: Outline) -> list[int]:
    return [length for name, length in cut.stacks.items() if length < whole.stacks.get(name, 0)]


def _kinds(outline: Outline, whole: Outline) -> set[object]:
    """Outside the blocks a shape does not count, since a weight there may have an entry for each block."""
    outer = whole.weights.keys() - whole.in_blocks.keys()
    return {
        (re.sub(r"\d+", "", name), each.classes, None if name in outer else each.shape)
        for name, each in outline.weights.items()
    }


def _per_block(call: Call, setting: Setting) -> dict[Any, Any]:
    """The lists beside it that have an entry for each block."""
    lists = _lists_beside(call, setting).items()
    return {path: each for path, each in lists if len(each) == setting.value > _MOST_KINDS}


def _positions(call: Call, setting: Setting) -> dict[Any, Any]:
    """The lists beside it that pick out some of the blocks, such as those whose outputs a decoder takes."""
    return {
        path: each
        for path, each in _lists_beside(call, setting).items()
        if type(each) in (list, tuple) and 1 < len(each) < setting.value and all(type(one) is int for one in each)
        if list(each) == sorted(set(each)) and setting.value / 2 < each[-1] <= setting.value
    }


def _lists_beside(call: Call, setting: Setting) -> dict[Any, Any]:
    holders = {path[:-1] for path in setting.paths}
    lists = {path: part for path, part in call.parts.items() if is_list(part) and path[:-1] in holders}
    return {path: part for path, part in lists.items() if path not in setting.paths}


def _covering(entries: Any) -> int:
    """How many blocks show every kind of entry, such as full and sliding attention, which no weight tells apart."""
    spelled = list(map(repr, entries))
    return max(map(spelled.index, spelled)) + 1 if len(set(spelled)) <= _MOST_KINDS else 0
