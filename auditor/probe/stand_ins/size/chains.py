"""Narrows the hidden layers of a plain chain, such as an MLP or a projection head, which has no blocks to go by."""

from __future__ import annotations

from .calls import Setting
from .changes import changes_between
from .drafts import Draft
from .outline import Weight
from .width import NARROWEST


def with_narrow_chains(draft: Draft) -> Draft:
    for setting in draft.call.settings:
        if setting.value > 2 * NARROWEST and setting not in draft.values:
            draft = _narrowed(draft, setting) or draft
    return draft


def _narrowed(draft: Draft, setting: Setting) -> Draft | None:
    """Only if each layer that takes the width follows one that gives it, so that no input from outside has it."""
    found = draft.changed({setting: NARROWEST})
    changes = changes_between(draft.outline, found.outline) if found else None
    if not changes or not all(_is_link(each.weight) and each.old == setting.value for each in changes):
        return None
    layers = [name for name, weight in draft.outline.weights.items() if weight.shape[1:]]
    changed = {(each.name, each.axis) for each in changes}
    gives, takes = ({place for place, name in enumerate(layers) if (name, axis) in changed} for axis in (0, 1))
    fed = {place + 1 for place in gives}
    # The last layer's output may change with them only as one more entry in a list of widths.
    ends = {len(layers)} if len(setting.paths) > 1 else set()
    return found if takes and takes == fed - ends else None


def _is_link(weight: Weight) -> bool:
    """A block's own layers may split their width into heads."""
    return weight.role == "layer" and (not weight.in_block or weight.classes[-2] in ("Sequential", "ModuleList"))
