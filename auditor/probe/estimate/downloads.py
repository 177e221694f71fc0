"""Keeps a model's weights from being fetched from the Hub. Those that are in the cache may be mapped."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ..patching import wrap
from ..state import Probe

_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack", ".onnx")


def install(probe: Probe) -> None:
    for module, function, replacement in (
        ("file_download", "hf_hub_download", partial(_fetch_file, probe)),
        ("_snapshot_download", "snapshot_download", _fetch_folder),
    ):
        probe.imports.after(f"huggingface_hub.{module}", partial(wrap, name=function, replacement=replacement))


def _fetch_file(probe: Probe, fetch: Callable[..., Any], /, repo_id: str, filename: str, **options: Any) -> Any:
    if options.get("repo_type") not in (None, "model") or not filename.endswith(_WEIGHTS):
        return fetch(repo_id, filename, **options)
    try:
        return fetch(repo_id, filename, **{**options, "local_files_only": True, "force_download": False})
    except FileNotFoundError:
        call, why = f"hf_hub_download({filename!r})", "an estimate downloads no weights"
        probe.journal.write_with_stack("cuda-refused", call=call, why=why)
        raise RuntimeError(f"`{call}` cannot be simulated: {why}") from None


def _fetch_folder(fetch: Callable[..., Any], /, repo_id: str, **options: Any) -> Any:
    if options.get("repo_type") in (None, "model"):
        ignored = options.get("ignore_patterns") or []
        ignored = [ignored] if isinstance(ignored, str) else ignored
        options["ignore_patterns"] = [*ignored, *(f"*{suffix}" for suffix in _WEIGHTS)]
    return fetch(repo_id, **options)
