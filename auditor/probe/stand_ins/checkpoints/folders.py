"""The `config.json` of a downloaded checkpoint's folder that is missing altogether.

Code that builds its own model reads that file to convert the checkpoint's keys, and a made-up checkpoint has none.
"""

from __future__ import annotations

import json
import os
import re
from posix import access as unredirected_access

from ...state import Probe
from ...tracing.frames import locals_of
from .._makers import Maker
from .._missing import JOB, provide, resolve
from .._needs import callers

_CHECKPOINT = re.compile(r"checkpoint|ckpt|pretrained", re.IGNORECASE)
_CONFIG = {
    "hidden_size": 256,
    "intermediate_size": 1024,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "vocab_size": 32000,
    "max_position_embeddings": 2048,
    "tie_word_embeddings": False,
}
# The job may build a model from it after all, and no verdict must rest on that model's size.
_MAKER = Maker("size", lambda name: (json.dumps(_CONFIG).encode(), "the config of a small transformer"))


def install(probe: Probe) -> None:
    def supply(use: str, name: str) -> None:
        folder, file = os.path.split(name)
        if use == "open" and file == "config.json" and _is_missing_checkpoint(folder):
            provide(name, _MAKER)

    # An estimate's figure would be that of a made-up size.
    if probe.orders.backend != "estimate":
        probe.before_read.append(supply)


def _is_missing_checkpoint(folder: str) -> bool:
    """Whether it is not on the user's disk, and the project's variable for it says what it is."""
    own = [frame for frame in callers() if JOB.probe.files.path_of(frame.f_code.co_filename)]
    if not own or unredirected_access(resolved := resolve(folder), os.F_OK):
        return False
    return any(
        _CHECKPOINT.search(name) and isinstance(value, (str, os.PathLike)) and resolve(os.fsdecode(value)) == resolved
        for name, value in locals_of(own[0]).items()
    )
