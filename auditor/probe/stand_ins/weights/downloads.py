"""Keeps weights from being fetched through the Hub's client or `torch.hub`. What is in their caches is used."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from ...estimate.downloads import intercept
from ...state import Probe
from ...tracing.patching import wrap
from .._makers import maker_for
from .._missing import JOB, resolve
from .._saved import cache_folder
from ..checkpoints.content import Checkpoint
from ..checkpoints.files import empty_checkpoint
from .configs import name_weights


def install(probe: Probe) -> None:
    def patch_torch(hub: Any) -> None:
        wrap(hub, "load_state_dict_from_url", partial(_load_url, probe))
        wrap(hub, "download_url_to_file", partial(_fetch_url, probe))

    probe.imports.after("torch.hub", patch_torch)
    # `snapshot_download` fetches each file through this too.
    intercept(probe, partial(_make_up_file, probe))


def _make_up_file(probe: Probe, repo_id: str, filename: str, options: dict[str, Any]) -> str:
    snapshot = os.path.join(cache_folder(repo_id, options), "snapshots", options.get("revision") or "main")
    path = os.path.join(options.get("local_dir") or snapshot, options.get("subfolder") or "", filename)
    _plant(path)
    name_weights(probe, repo_id)
    return path


def _fetch_url(probe: Probe, fetch: Callable[..., Any], /, url: str, dst: Any, *args: Any, **options: Any) -> None:
    if (maker := maker_for(urlsplit(url).path)) and maker.kind == "checkpoint":
        _plant(os.fsdecode(dst))
        name_weights(probe, url)
    else:
        fetch(url, dst, *args, **options)


def _plant(path: str) -> None:
    JOB.overlay.plant(resolve(path), empty_checkpoint(path)[0])


def is_cached(url: str, folder: Any = None, name: str | None = None) -> bool:
    folder = folder or os.path.join(sys.modules["torch.hub"].get_dir(), "checkpoints")
    return os.path.exists(os.path.join(folder, name or os.path.basename(urlsplit(url).path)))


def _load_url(
    probe: Probe, load: Callable[..., Any], /, url: str, model_dir: Any = None, *args: Any, **options: Any
) -> Any:
    if is_cached(url, model_dir, options.get("file_name")):
        return load(url, model_dir, *args, **options)
    name_weights(probe, url)
    return Checkpoint(args[0] if args else options.get("map_location"))
