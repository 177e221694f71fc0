"""What the libraries that build a model from a config have in common."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from ...state import Probe
from .._saved import saved_files


def name_weights(probe: Probe, name: object, subfolder: str | None = None) -> None:
    probe.stood_in(
        "weights", f"{name}/{subfolder}" if subfolder else str(name), "random weights, the same on all ranks"
    )


def read_config(read: Callable[[], Any], name: Any, options: Mapping[str, Any]) -> Any:
    """For a folder without one, Transformers would take its class's defaults, which describe some other model."""
    complaint = OSError(
        f"The config of `{name}` cannot be had, and `--stand-ins` makes up weights only for a model whose config it "
        "can read. Name a folder that holds its `config.json`, or a model on the Hub that you have access to."
    )
    if os.path.isdir(name) and "config.json" not in saved_files(name, options) and not options.get("gguf_file"):
        raise complaint
    try:
        return read()
    except OSError as error:
        raise complaint from error
