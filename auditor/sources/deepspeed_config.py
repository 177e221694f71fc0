"""Reads a DeepSpeed config file."""

import json
from collections.abc import Iterable
from pathlib import Path

from auditor.sources.files import is_file, read_text


def zero_stage(name: str, folders: Iterable[Path]) -> int | None:
    """The ZeRO stage in the file of this name, in the first folder that has one."""
    path = next((folder / name for folder in folders if is_file(folder / name)), None)
    try:
        stage = json.loads(read_text(path))["zero_optimization"]["stage"] if path else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return stage if isinstance(stage, int) else None
