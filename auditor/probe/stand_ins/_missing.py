"""Puts what a maker gives into the shadow, in the place of a file that the job needs and does not have."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from posix import open as unredirected_open
from posix import stat as unredirected_stat
from typing import Any

from ..data.datasets import dataset_among
from ..file_names import portable
from ..protection.overlay import Overlay
from ..state import Probe
from ._makers import Maker, maker_for
from ._needs import callers, has_fallback

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\n"
# In the name of a folder whose files belong to a stand-in that is named already.
NAMED_FOLDER = "/made-up-"
_CONFIG = re.compile(
    r"\b(configs?|conf|cfg|args|h?params|settings|options|deepspeed|ds|zero\d?|secrets?|credentials)\b"
)


class _Job:
    probe: Probe
    overlay: Overlay

    def start(self, probe: Probe) -> None:
        self.probe, self.overlay = probe, Overlay(probe.orders.shadow, probe.orders.writable)


JOB = _Job()
# Where a file of single samples was read, and its ending. The many files that one line reads are one stand-in.
_named: set[tuple[str, str]] = set()


def provide(path: Any, maker: Maker | None = None) -> bool:
    """Makes the file up if it is missing and needed. Whether what is there now is made up."""
    if not isinstance(path, (str, os.PathLike)) or "://" in (name := os.fsdecode(path)):
        return False
    # What an installed package lacks is none of the job's data.
    if not (maker := maker or maker_for(name)) or not (resolved := resolve(name)) or "-packages/" in resolved:
        return False
    is_pointer = _is_pointer(resolved)
    if not is_pointer and not is_absent(resolved):
        return JOB.overlay.is_planted(resolved)
    if _is_config(name, maker) or not (is_pointer or _is_needed(maker)):
        return False
    if not may_plant(resolved, maker.kind):
        return False
    is_named = JOB.overlay.is_planted(resolved) or NAMED_FOLDER in name
    with JOB.probe.journal.attempt(f"make up a `{os.path.splitext(name)[1]}` file"):
        if made := maker.make(name):
            JOB.overlay.plant(resolved, made[0], replace=is_pointer)
            if not is_named:
                _name(name, maker, made[1])
            return True
    return False


def is_missing(path: Any) -> bool:
    """Absent, or a Git LFS pointer."""
    resolved = resolve(os.fsdecode(path))
    return bool(resolved) and (is_absent(resolved) or _is_pointer(resolved))


def readable(path: Any) -> str:
    """The path to give to native code, which does not see the shadow."""
    return JOB.overlay.for_reading(resolved) if (resolved := resolve(os.fsdecode(path))) else os.fsdecode(path)


def resolve(name: str) -> str:
    """Empty for a path that nothing can have."""
    try:
        return JOB.overlay.resolve(name, follow=True) if name and "\0" not in name else ""
    except OSError:
        return ""


def is_absent(resolved: str) -> bool:
    """What the job has deleted is its own affair."""
    return not JOB.overlay.exists(resolved) and not JOB.overlay.is_removed(resolved)


def may_plant(resolved: str, kind: str = "data") -> bool:
    # What the user has stated goes before a guess.
    if kind == "data" and JOB.probe.orders.sample and dataset_among(callers(), JOB.probe.files):
        return False
    return JOB.overlay.is_guarded(resolved)


def shown(name: str) -> str:
    """As the report spells it."""
    return portable(os.path.abspath(name).removeprefix(os.path.join(JOB.probe.orders.root, "")))


def words_of(text: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", text).lower()


def _is_needed(maker: Maker) -> bool:
    # A data set that skips a bad sample would skip them all.
    files = JOB.probe.files
    return bool(maker.is_one_sample and dataset_among(callers(), files)) or not has_fallback(files)


def _is_pointer(resolved: str) -> bool:
    with suppress(OSError):
        # Opening a pipe would take the place of its reader.
        if stat.S_ISREG(unredirected_stat(target := JOB.overlay.for_reading(resolved)).st_mode):
            with open(target, "rb", buffering=0, opener=unredirected_open) as file:
                return file.read(len(LFS_POINTER)) == LFS_POINTER
    return False


def _is_config(name: str, maker: Maker) -> bool:
    last_parts = " ".join(name.split("/")[-2:])
    return maker.kind == "data" and name.endswith(".json") and bool(_CONFIG.search(words_of(last_parts)))


def _name(name: str, maker: Maker, detail: str) -> None:
    if maker.is_one_sample:
        ending = os.path.splitext(name)[1]
        if (place := (str(JOB.probe.files.project_stack()[-1:]), ending)) in _named:
            return
        _named.add(place)
        name = os.path.join(os.path.dirname(name), f"*{ending}")
    JOB.probe.stood_in(maker.kind, shown(name), detail)
