"""Finds out, in a trial, whether a call's model fits and how to make it small."""

from __future__ import annotations

import sys
from typing import NamedTuple

from .calls import Call, Edits
from .chains import with_narrow_chains
from .depth import shallower
from .drafts import Draft
from .outline import Outline, outline_of
from .width import narrower

# With more parameters than this, a step on a CPU is slow enough to risk a change that no forward pass has checked.
_SMALL_ENOUGH = 32_000_000


class Plan(NamedTuple):
    name: str
    full: Outline
    small: Outline
    edits: Edits
    # The name of each setting that changes, with its two values.
    changes: list[tuple[str, int, int]]


def plan_for(call: Call, most_parameters: int) -> Plan | None:
    model = call.try_with({})
    if not isinstance(model, sys.modules["torch"].nn.Module):
        return None
    draft = Draft(call, full := outline_of(model))
    if full.parameters > most_parameters and full.in_blocks:
        draft = shallower(draft)
        draft = narrower(draft, is_needed=draft.outline.parameters > min(most_parameters, _SMALL_ENOUGH))
    if draft.outline.parameters > most_parameters:
        narrow = with_narrow_chains(draft)
        draft = narrow if narrow.outline.parameters <= most_parameters else draft
    changes = [(setting.name, setting.value, value) for setting, value in draft.values.items()]
    return Plan(type(model).__name__, full, draft.outline, draft.edits, changes)
