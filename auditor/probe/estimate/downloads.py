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


def install(probe: Probe) -> None:
    def decline(repo_id: str, filename: str, options: dict[str, Any]) -> Any:
        return refuse(probe.journal, f"hf_hub_download({filename!r})", "an estimate downloads no weights")

    if not probe.orders.stand_ins:
        intercept(probe, decline)
        probe.imports.after(
            "huggingface_hub._snapshot_download", partial(wrap, name="snapshot_download", replacement=_fetch_folder)
        )


def intercept(probe: Probe, on_miss: Callable[[str, str, dict[str, Any]], Any]) -> None:
    """`on_miss` answers for `hf_hub_download` where weights would be fetched."""

    def fetch_file(fetch: Callable[..., Any], /, repo_id: str, filename: str, **options: Any) -> Any:
        is_weights = options.get("repo_type") in (None, "model") and filename.endswith(_WEIGHTS)
        if not is_weights or options.get("local_files_only") or options.get("dry_run"):
            return fetch(repo_id, filename, **options)
        with suppress(FileNotFoundError):
            return fetch(repo_id, filename, **{**options, "local_files_only": True, "force_download": False})
        return on_miss(repo_id, filename, options)

    probe.imports.after("huggingface_hub.file_download", partial(wrap, name="hf_hub_download", replacement=fetch_file))


def _fetch_folder(fetch: Callable[..., Any], /, repo_id: str, **options: Any) -> Any:
    if options.get("repo_type") in (None, "model"):
        ignored = options.get("ignore_patterns") or []
        ignored = [ignored] if isinstance(ignored, str) else ignored
        options["ignore_patterns"] = [*ignored, *(f"*{suffix}" for suffix in _WEIGHTS)]
    return fetch(repo_id, **options)
