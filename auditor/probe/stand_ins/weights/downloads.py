"""Keeps weights from being fetched through the Hub's client or `torch.hub`. What is in their caches is used."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from ...estimate.downloads import is_weights
from ...state import Probe
from ...tracing.patching import wrap
from .._makers import maker_for
from .._missing import JOB, may_plant, resolve
from .._saved import cache_folder
from ..checkpoints.content import Checkpoint
from ..checkpoints.files import empty_checkpoint
from .configs import name_weights


def install(probe: Probe) -> None:
    def patch_torch(hub: Any) -> None:
        wrap(hub, "load_state_dict_from_url", partial(_load_url, probe, hub))
        wrap(hub, "download_url_to_file", partial(_fetch_url, probe))

    probe.imports.after("torch.hub", patch_torch)
    # `snapshot_download` fetches each file through this too.
    probe.imports.after(
        "huggingface_hub.file_download", partial(wrap, name="hf_hub_download", replacement=partial(_fetch_file, probe))
    )


def _fetch_file(probe: Probe, fetch: Callable[..., Any], /, repo_id: str, filename: str, **options: Any) -> Any:
    if not is_weights(filename, options.get("repo_type")) or options.get("local_files_only") or options.get("dry_run"):
        return fetch(repo_id, filename, **options)
    with suppress(FileNotFoundError):
        return fetch(repo_id, filename, **{**options, "local_files_only": True, "force_download": False})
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
    if not may_plant(resolved := resolve(path)):
        raise FileNotFoundError(f"`--stand-ins` downloads no weights, and makes none up in a writable folder: {path}")
    JOB.overlay.plant(resolved, empty_checkpoint(path)[0])


def _load_url(
    probe: Probe, hub: Any, load: Callable[..., Any], /, url: str, model_dir: Any = None, *args: Any, **options: Any
) -> Any:
    name = options.get("file_name") or os.path.basename(urlsplit(url).path)
    if os.path.exists(os.path.join(model_dir or os.path.join(hub.get_dir(), "checkpoints"), name)):
        return load(url, model_dir, *args, **options)
    name_weights(probe, url)
    return Checkpoint(args[0] if args else options.get("map_location"))
