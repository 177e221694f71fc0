"""What the supervisor asks of the probe. `model.probe_events.Orders` is the other side."""

from __future__ import annotations

import json
import os
from typing import Any

from .file_names import native

VARIABLE = "AUDIT_PROBE"


class Orders:
    root: str
    backend: str
    steps: int
    devices: int | None
    spawns_ranks: bool
    port: int
    journals: str
    shadow: str
    writable: list[str]
    watch: dict[str, list[list[int]]]
    passed_on: list[list[Any]]
    tasks: dict[str, Any] | None
    submitted: dict[str, list[dict[str, str]]]
    ranks_per_node: int
    resizes_torchrun: bool
    last_on_path: list[str]
    cuda_calls: list[dict[str, Any]]
    rank_names: list[str]
    card: dict[str, Any] | None
    virtual_gpus: int
    epoch_steps: int | None
    fewest_steps: int
    validation_batches: int | None
    measures: bool
    saved: dict[str, list[int]]
    stand_ins: bool
    sample: str | None
    ram_bytes: int
    ranks: int
    nodes: int | None
    corrections: bool
    wraps_blocks: bool
    edited: list[str]

    def __init__(self) -> None:
        with open(os.environ[VARIABLE], encoding="utf-8") as file:
            vars(self).update(json.load(file))
        self.root, self.journals, self.shadow = map(native, (self.root, self.journals, self.shadow))
        self.writable, self.edited = list(map(native, self.writable)), list(map(native, self.edited))
        self.last_on_path = list(map(native, self.last_on_path))
        self.saved = {native(path): identity for path, identity in self.saved.items()}

    @property
    def scratch(self) -> str:
        return os.path.dirname(self.shadow)
