"""Keeps a job on the `cpu` backend off the machine's GPUs, which may be someone else's."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ..state import Probe
from ..tracing.patching import wrap
from ..virtual.mask import MASK


def install(probe: Probe) -> None:
    if probe.orders.backend != "cpu":
        return
    # DeepSpeed's launcher and many scripts set the mask themselves. The driver reads the C environment.
    os.environ[MASK] = ""
    wrap(os, "putenv", _keep_mask_empty)
    wrap(os, "unsetenv", lambda unsetenv, name: None if os.fsdecode(name) == MASK else unsetenv(name))
    probe.imports.after("deepspeed.comm.torch", _skip_shared_memory_extension)


def _keep_mask_empty(putenv: Callable[..., None], name: Any, value: Any) -> None:
    putenv(name, "" if os.fsdecode(name) == MASK else value)


def _skip_shared_memory_extension(backend: Any) -> None:
    """Compiling it takes minutes, and without it DeepSpeed uses gloo."""
    backend.build_shm_op = lambda: None
