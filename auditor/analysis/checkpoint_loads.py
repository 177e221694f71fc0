"""Tells a checkpoint, which a GPU wrote, from the other files that `torch.load` reads."""

import re

from auditor.analysis.events import CheckpointLoaded
from auditor.analysis.timeline import Timeline
from auditor.analysis.values import Unknown, words_in

_CHECKPOINT = re.compile(r"ckpt|checkpoint|snapshot|resume", re.IGNORECASE)
_ENTRY = re.compile(r"state_dict|^(model|optim(izer)?|ema|net)(_(state|ema))?$")


def looks_like_a_checkpoint(timeline: Timeline, load: CheckpointLoaded) -> bool:
    """For a load whose result was not seen to reach a `load_state_dict`."""
    entries = load.result.slots.values if isinstance(load.result, Unknown) else ()
    if any(isinstance(key, str) and _ENTRY.search(key) for key in entries):
        return True
    return not timeline.library and bool(_CHECKPOINT.search(words_in(load.path)))
