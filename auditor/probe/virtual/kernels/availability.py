"""What Transformers says of Triton and of flash-attn, to itself and to libraries such as TRL."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ...tracing.patching import wrap_if_present
from ..driver import Driver

_NOTE = "Transformers was told that Triton is absent. Code that asks ran without its kernels, and may use more memory."


def install(driver: Driver) -> None:
    def deny(is_available: Callable[..., bool], /, *args: Any, **kwargs: Any) -> bool:
        """Whoever asks has plain torch code too, which is faster than Triton's interpreter."""
        if is_available(*args, **kwargs):
            driver.probe.journal.note(_NOTE)
        return False

    checks = sys.modules["transformers.utils.import_utils"]
    wrap_if_present(checks, "is_triton_available", deny)
    release = sys.modules["transformers"].__version__.split(".")
    # Until then its modules import flash-attn as they are loaded, if at all.
    if (int(release[0]), int(release[1])) < (4, 56):
        for name in ("is_flash_attn_2_available", "is_flash_attn_available"):
            wrap_if_present(checks, name, _affirm_to_itself)


def _affirm_to_itself(is_available: Callable[[], bool]) -> bool:
    return sys._getframe(2).f_globals["__name__"].startswith("transformers.") or is_available()
