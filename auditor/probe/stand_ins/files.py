"""Notices that the job opens, or insists on, a file that is missing."""

from __future__ import annotations

import os
import sys
from itertools import takewhile

from ..state import Probe
from ._missing import JOB, provide
from ._needs import callers, is_standard, reaction_to_absence

_CHECKS = {"exists", "isfile", "isdir", "is_file", "is_dir"}


def install(probe: Probe) -> None:
    def supply(use: str, name: str) -> None:
        with probe.journal.attempt("look for a missing file"):
            if use == "open":
                provide(name)
            elif use == "stat":
                _on_stat(name)

    probe.before_read.append(supply)


def _on_stat(name: str) -> None:
    frames = callers()
    through = {frame.f_code.co_name for frame in takewhile(is_standard, frames)}
    askers = [frame for frame in frames if not is_standard(frame)]
    # A library looks for its own files too. One that the command names is the job's.
    if not askers or not (JOB.probe.files.path_of(askers[0].f_code.co_filename) or _is_in_command(name)):
        return
    if through <= {"getsize", "stat"} or (through & _CHECKS and reaction_to_absence(askers)):
        provide(name)


def _is_in_command(name: str) -> bool:
    return any(os.path.normpath(word.rpartition("=")[2]) == os.path.normpath(name) for word in sys.argv[1:])
