"""Keeps a model's weights from being fetched from the Hub. Those that are in the cache may be mapped."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ..state import Probe
from ..tracing.patching import wrap
from ..virtual.driver import refuse

_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack", ".onnx")


def is_weights(filename: str, repo_type: str | None) -> bool:
    return repo_type in (None, "model") and filename.endswith(_WEIGHTS)


def install(probe: Probe) -> None:
    if probe.orders.stand_ins:
        return
    for module, function, replacement in (
        ("file_download", "hf_hub_download", partial(_fetch_file, probe)),
        ("_snapshot_download", "snapshot_download", _fetch_folder),
    ):
        probe.imports.after(f"huggingface_hub.{module}", partial(wrap, name=function, replacement=replacement))


def _fetch_file(probe: Probe, fetch: Callable[..., Any], /, repo_id: str, filename: str, **options: Any) -> Any:
    if not is_weights(filename, options.get("repo_type")):
        return fetch(repo_id, filename, **options)
    with suppress(FileNotFoundError):
        return fetch(repo_id, filename, **{**options, "local_files_only": True, "force_download": False})
    return refuse(probe.journal, f"hf_hub_download({filename!r})", "an estimate downloads no weights")


def _fetch_folder(fetch: Callable[..., Any], /, repo_id: str, **options: Any) -> Any:
    if options.get("repo_type") in (None, "model"):
        ignored = options.get("ignore_patterns") or []
        ignored = [ignored] if isinstance(ignored, str) else ignored
        options["ignore_patterns"] = [*ignored, *(f"*{suffix}" for suffix in _WEIGHTS)]
    return fetch(repo_id, **options)
