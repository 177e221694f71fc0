"""Turns Weights & Biases off, since a script's own arguments outrank the environment."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ..state import Probe
from ..tracing.patching import wrap


def install(probe: Probe) -> None:
    probe.imports.after("wandb", partial(_disable_wandb, probe))


def _disable_wandb(probe: Probe, wandb: Any) -> None:
    def init(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        probe.journal.note("Weights & Biases was turned off.")
        return original(*args, **{**kwargs, "mode": "disabled"})

    # The folder of logs that wandb leaves in a project imports as an empty package.
    if hasattr(wandb, "init"):
        wrap(wandb, "init", init)
