from __future__ import annotations

from .state import Probe


def install(probe: Probe) -> None:
    pass
