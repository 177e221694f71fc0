"""Notices that the job opens a file that is missing, or insists that a file or a folder exists."""

from __future__ import annotations

import os
import re
import sys
from types import FrameType

from ..state import Probe
from ._contents import holds_data, is_for_data
from ._folders import is_filled, is_made_up, make_folder
from ._missing import JOB, is_missing, provide, resolve
from ._needs import callers, has_fallback, reaction_to_absence, split_at_asker

_FILE_CHECKS = {"exists", "isfile", "is_file"}
_FOLDER_CHECKS = {"exists", "isdir", "is_dir"}
_MEASURES = {"getsize", "stat"}
_SPLITS = ("train", "val", "valid", "validation", "test")
_FOLDER_OPTION = re.compile(r".*(dir|root|folder)")
_FILE_NAME = re.compile(r".*\.[A-Za-z]\w{0,10}")


def install(probe: Probe) -> None:
    def supply(use: str, name: str) -> None:
        with probe.journal.attempt("look for a missing file"):
            if use == "open":
                provide(name)
            elif use == "stat":
                _on_stat(name)

    probe.before_read.append(supply)


def _on_stat(name: str) -> None:
    through, askers = split_at_asker(callers())
    call = through[-1].f_code.co_name if through else "stat"
    if call not in _FILE_CHECKS | _FOLDER_CHECKS | _MEASURES:
        return
    # A library looks for its own files too. One that the command names is the job's.
    is_jobs = askers and (JOB.probe.files.path_of(askers[0].f_code.co_filename) or _option_with(name) is not None)
    if not is_jobs or not is_missing(name):
        return
    if call in _MEASURES or (call in _FILE_CHECKS and reaction_to_absence(askers)):
        provide(name)
    if call in _FOLDER_CHECKS and _is_needed_folder(name, askers):
        make_folder(name)


def _is_needed_folder(name: str, askers: list[FrameType]) -> bool:
    parent, last = os.path.split(resolve(name))
    if _FILE_NAME.fullmatch(last):
        return False
    # Jobs look for these before they settle on a layout, and every rank must get the same answer.
    if last in _SPLITS and is_made_up(parent) and not is_filled(parent):
        return True
    if _FOLDER_OPTION.fullmatch(option := _option_with(name) or "") and is_for_data(option):
        return True
    return bool(reaction_to_absence(askers) and holds_data(name, askers[0])) and not has_fallback(JOB.probe.files)


def _option_with(name: str) -> str | None:
    """The word before this path in the command."""
    words = [part for word in sys.argv for part in word.split("=", 1)]
    paths = [os.path.normpath(word) for word in words[1:]]
    return words[paths.index(path)] if (path := os.path.normpath(name)) in paths else None
