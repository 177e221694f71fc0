"""A model as it would be with some settings changed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .calls import Call, Edits, Setting
from .outline import Outline, outline_of


@dataclass
class Draft:
    call: Call
    outline: Outline
    values: dict[Setting, int] = field(default_factory=dict)
    edits: Edits = field(default_factory=dict)
    model: Any = None

    def changed(self, values: dict[Setting, int], lists: Edits | None = None) -> Draft | None:
        """None if the constructor does not accept them."""
        edits = self.edits | (lists or {}) | {path: value for each, value in values.items() for path in each.paths}
        try:
            model = self.call.try_with(edits)
            return Draft(self.call, outline_of(model), self.values | values, edits, model)
        except Exception:
            return None
