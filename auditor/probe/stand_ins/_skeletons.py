"""Builds a model only to learn the names and shapes of its weights."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any


def skeleton(build: Callable[[], Any]) -> Any:
    """Its parameters are on the meta device, its buffers are real, and the job's generator has not moved."""
    torch = sys.modules["torch"]

    def to_meta(module: Any, name: str, parameter: Any) -> Any:
        # One that is there already is being tied, and must stay the same object.
        return None if parameter.is_meta else torch.nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with (
        torch.random.fork_rng(devices=[]),
        torch.device("cpu"),
        torch.nn.modules.module.register_module_parameter_registration_hook(to_meta),
    ):
        return build()
