"""Pretrained models are built from their configs, and no weights are downloaded."""

from __future__ import annotations

from ...state import Probe
from . import adapters, diffusers, downloads, timm, transformers


def install(probe: Probe) -> None:
    for part in (transformers, diffusers, adapters, timm, downloads):
        part.install(probe)
