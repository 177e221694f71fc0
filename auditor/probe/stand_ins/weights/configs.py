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
    if os.path.isdir(name) and not _has_config(name, options):
        raise _no_config(name)
    return explain_failure(read, name, options)


def explain_failure(read: Callable[[], Any], name: Any, options: Mapping[str, Any]) -> Any:
    try:
        return read()
    except (OSError, ValueError) as error:
        if _has_config(name, options) or "adapter_config.json" in saved_files(name, options):
            raise
        raise _no_config(name) from error


def _has_config(name: Any, options: Mapping[str, Any]) -> bool:
    return bool(options.get("gguf_file") or options.get("config")) or "config.json" in saved_files(name, options)


def _no_config(name: Any) -> OSError:
    return OSError(
        f"The config of `{name}` cannot be had, and `--stand-ins` makes up weights only for a model whose config it "
        "can read. Name a folder that holds its `config.json`, or a model on the Hub that you have access to."
    )
