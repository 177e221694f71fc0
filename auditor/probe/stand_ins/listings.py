"""Fills a missing data folder when the job lists it, walks it or globs it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from ..state import Probe
from ..tracing.patching import wrap
from ._contents import ending_wanted, holds_data, is_for_data, wants_classes
from ._folders import fill, is_bare, is_filled, is_made_up
from ._missing import JOB, is_absent, resolve
from ._needs import callers, has_fallback, package_of, split_at_asker

# Libraries' modules that list a folder for the job's data, such as `torchvision.datasets.folder`.
_DATA_MODULE = re.compile(r"\.(data|datasets?)\.")
_LISTS_FOR_ITSELF = {"glob", "shutil", "importlib", "pkgutil", "tempfile"}


def install(probe: Probe) -> None:
    def on_list(use: str, name: str) -> None:
        if use == "list":
            with probe.journal.attempt("fill a missing folder"):
                _on_list(name)

    def on_glob(whole: Callable[..., str], glob: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with probe.journal.attempt("fill a missing folder"):
            _on_glob(whole(*args, **kwargs))
        return glob(*args, **kwargs)

    def patch_paths(pathlib: Any) -> None:
        wrap(pathlib.Path, "glob", partial(on_glob, lambda path, pattern, **_: f"{path}/{pattern}"))
        wrap(pathlib.Path, "rglob", partial(on_glob, lambda path, pattern, **_: f"{path}/**/{pattern}"))

    probe.before_read.append(on_list)
    probe.imports.after("glob", lambda glob: wrap(glob, "iglob", partial(on_glob, _whole_pattern)))
    probe.imports.after("pathlib", patch_paths)


def _whole_pattern(pathname: Any, *, root_dir: Any = None, **options: Any) -> str:
    return os.path.join(os.fsdecode(root_dir or ""), os.fsdecode(pathname))


def _on_list(folder: str) -> None:
    through, askers = split_at_asker(callers())
    names = {frame.f_code.co_name for frame in through}
    if set(map(package_of, through)) & _LISTS_FOR_ITSELF or names & {"glob", "rglob"} or not _is_jobs(askers):
        return
    if _wants_files(folder, askers[0]) and (ending := ending_wanted(askers)):
        fill(folder, f"*/*{ending}" if names & {"walk", "_walk"} or wants_classes(askers[0]) else f"*{ending}")


def _on_glob(whole: str) -> None:
    parts = whole.split("/")
    first = next((index for index, part in enumerate(parts) if re.search(r"[*?\[]", part)), None)
    askers = split_at_asker(callers())[1]
    if first is None or not parts[-1] or not _is_jobs(askers):
        return
    folder, pattern = "/".join(parts[:first]) or ".", "/".join(parts[first:])
    if is_for_data(pattern) is False or not _wants_files(folder, askers[0]):
        return
    if not re.search(r"\.\w+$", pattern):
        if not (ending := ending_wanted(askers)):
            return
        has_classes = pattern == "*" and wants_classes(askers[0])
        pattern = f"*/*{ending}" if has_classes else pattern.removesuffix(".*").removesuffix("*") + f"*{ending}"
    fill(folder, pattern)


def _is_jobs(askers: list[FrameType]) -> bool:
    if not askers:
        return False
    module = str(askers[0].f_globals.get("__name__"))
    return bool(JOB.probe.files.path_of(askers[0].f_code.co_filename) or _DATA_MODULE.search(module))


def _wants_files(folder: str, asker: FrameType) -> bool:
    if not (resolved := resolve(folder)) or (is_filled(os.path.dirname(resolved)) and JOB.overlay.exists(resolved)):
        return False
    # Another process may be half way through filling it.
    if not is_bare(resolved):
        return is_filled(resolved)
    if is_made_up(resolved) or is_filled(resolved):
        return True
    is_data = holds_data(folder, asker)
    # One that is there and empty is more often for the job's output.
    return (is_data is not False if is_absent(resolved) else bool(is_data)) and not has_fallback(JOB.probe.files)
