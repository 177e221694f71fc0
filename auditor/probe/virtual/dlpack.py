"""DLPack carries no mark, so what comes through it may be on any device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..tracing.patching import wrap
from .driver import Driver
from .marks import doubt


def install(driver: Driver) -> None:
    wrap(torch._C, "_from_dlpack", _receive)


def _receive(receive: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    tensor = receive(*args, **kwargs)
    doubt([tensor])
    return tensor
