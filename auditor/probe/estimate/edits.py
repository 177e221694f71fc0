"""Has Python import the fixed copy of a file. The copy is in the shadow, where only `open` would find it."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from typing import Any

from ..patching import wrap
from ..state import Probe


def install(probe: Probe) -> None:
    def get_code(real: Callable[..., Any], loader: Any, name: str) -> Any:
        if os.path.realpath(loader.path) not in probe.orders.edited:
            return real(loader, name)
        with open(loader.path, "rb") as file:
            return loader.source_to_code(file.read(), loader.path)

    if probe.orders.edited:
        wrap(SourceFileLoader, "get_code", get_code)
