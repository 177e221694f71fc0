"""Finds what this machine has of a pretrained model."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from ._missing import JOB, is_missing, resolve

_WEIGHTS = re.compile(r"(\w+_)?model\b.*?(-of-(?P<shards>\d+))?(\.\w+)?\.(safetensors|bin)")


def saved_files(name: Any, options: Mapping[str, Any]) -> list[str]:
    """The names of the real files in a model's folder, or in its snapshot in the Hub's cache."""
    folder = os.path.join(
        name if os.path.isdir(name) else _snapshot(str(name), options), options.get("subfolder") or ""
    )
    paths = [os.path.join(folder, each) for each in os.listdir(folder)] if os.path.isdir(folder) else []
    return [os.path.basename(path) for path in paths if is_real(path)]


def is_real(path: Any) -> bool:
    return not is_missing(path) and not JOB.overlay.is_planted(resolve(os.fsdecode(path)))


def has_weights(name: Any, options: Mapping[str, Any]) -> bool:
    """A download that was cut short leaves only some of the shards."""
    found = [match for match in map(_WEIGHTS.fullmatch, saved_files(name, options)) if match]
    return any(len(found) >= int(match["shards"] or 1) for match in found) or os.path.isfile(name)


def cache_folder(repo_id: str, options: Mapping[str, Any]) -> str:
    from huggingface_hub import constants

    default = getattr(constants, "HF_HUB_CACHE", None) or constants.HUGGINGFACE_HUB_CACHE
    return os.path.join(options.get("cache_dir") or default, f"models--{repo_id.replace('/', '--')}")


def _snapshot(repo_id: str, options: Mapping[str, Any]) -> str:
    folder, revision = cache_folder(repo_id, options), options.get("revision") or "main"
    if os.path.isfile(reference := os.path.join(folder, "refs", revision)):
        with open(reference, encoding="utf-8") as file:
            revision = file.read()
    return os.path.join(folder, "snapshots", revision)
