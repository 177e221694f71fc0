"""A missing tokenizer becomes a small one that knows bytes, pairs of letters and the usual special tokens."""

from __future__ import annotations

from ...state import Probe
from . import formats, libraries


def install(probe: Probe) -> None:
    formats.install(probe)
    libraries.install(probe)
