"""Tells libraries that ask Transformers about Triton, such as TRL, to run the plain torch code that they also have."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ..tracing.patching import wrap
from .driver import Driver

_NOTE = "Transformers was told that Triton is absent. Code that asks ran without its kernels, and may use more memory."


def install(driver: Driver) -> None:
    def deny(is_available: Callable[..., bool], /, *args: Any, **kwargs: Any) -> bool:
        if is_available(*args, **kwargs):
            driver.probe.journal.note(_NOTE)
        return False

    checks = sys.modules["transformers.utils.import_utils"]
    if hasattr(checks, "is_triton_available"):
        wrap(checks, "is_triton_available", deny)
