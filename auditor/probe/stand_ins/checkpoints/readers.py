"""`torch.load` and safetensors give a `Checkpoint` for a file that was made up."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from ...state import Probe
from ...tracing.patching import wrap
from .._missing import JOB, provide, shown
from .content import Checkpoint
from .files import DETAIL, MAKER, any_was_made_up


class _OpenFile(AbstractContextManager["_OpenFile"]):
    """As what `safe_open` returns."""

    def __init__(self, content: Checkpoint) -> None:
        self.get_tensor = self.get_slice = content.__getitem__
        self.get_tensors = content.copy

    def keys(self) -> list[str]:
        return []

    offset_keys = keys

    def metadata(self) -> dict[str, str]:
        return {"format": "pt"}

    def __exit__(self, *error: object) -> None:
        pass


def install(probe: Probe) -> None:
    def patch_safetensors(module: Any) -> None:
        wrap(module, "load_file", _load_file)
        wrap(module, "load_model", _load_model)

    probe.imports.after("torch.serialization", partial(wrap, name="load", replacement=_load))
    probe.imports.after("safetensors", partial(wrap, name="safe_open", replacement=_open))
    probe.imports.after("safetensors.torch", patch_safetensors)


def _is_made_up(path: Any) -> bool:
    if is_made_up := provide(path, MAKER):
        JOB.probe.stood_in("checkpoint", shown(os.fsdecode(path)), DETAIL)
    return is_made_up


def _load(load: Callable[..., Any], /, f: Any, map_location: Any = None, *args: Any, **options: Any) -> Any:
    content = {} if _is_made_up(f) else load(f, map_location, *args, **options)
    return Checkpoint(map_location) if type(content) is dict and not content and any_was_made_up() else content


def _open(real: Callable[..., Any], /, filename: Any, *args: Any, **options: Any) -> Any:
    if _is_made_up(filename):
        return _OpenFile(Checkpoint(args[1] if args[1:] else options.get("device")))
    return real(filename, *args, **options)


def _load_file(load: Callable[..., Any], /, filename: Any, device: Any = "cpu", **options: Any) -> Any:
    return Checkpoint(device) if _is_made_up(filename) else load(filename, device, **options)


def _load_model(load: Callable[..., Any], /, model: Any, filename: Any, *args: Any, **options: Any) -> Any:
    if _is_made_up(filename):
        return model.load_state_dict(Checkpoint())
    return load(model, filename, *args, **options)
