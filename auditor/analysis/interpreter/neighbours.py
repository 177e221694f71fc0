"""Looks for signs of several ranks around library code that shows none itself."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from auditor.analysis.conditions import LAUNCHED
from auditor.analysis.device_events import RanksNearby
from auditor.analysis.events import Site
from auditor.analysis.interpreter.machine import Machine
from auditor.sources.files import is_file, read_text
from auditor.sources.project import Project
from auditor.sources.python import ir

_SEVERAL_RANKS = re.compile(r"\b(init_process_group|init_distributed|DistributedDataParallel|all_reduce|Accelerator)\(")


@dataclass
class Search:
    done: bool = False


def look_around(m: Machine) -> None:
    """Once for each file, and only when it does something that a device rule could report."""
    search = m.state(Search)
    if not m.library or search.done:
        return
    search.done = True
    if found := _first_sign(tuple(_neighbours(m.project, m.main.path))):
        file, span = found
        moment = m.now()._replace(site=Site(m.project.relative(file), ir.Opaque(span)), guard=LAUNCHED)
        m.emit(RanksNearby(moment, "the code around this file is written for several ranks", "bare", "torchrun"))


def _neighbours(project: Project, file: Path) -> Iterator[Path]:
    """Its top-level package, and the scripts beside that."""
    packages = [folder for folder in file.parents if folder.is_relative_to(project.root)]
    top = next((folder for folder in reversed(packages) if is_file(folder / "__init__.py")), None)
    for other in project.all_files():
        beside = other.parent == (top or file).parent
        if other.suffix == ".py" and (beside or (top and other.parts[: len(top.parts)] == top.parts)):
            yield other


@lru_cache(maxsize=8)
def _first_sign(files: tuple[Path, ...]) -> tuple[Path, ir.Span] | None:
    for file in files:
        text = read_text(file)
        for sign in _SEVERAL_RANKS.finditer(text):
            before = text[text.rfind("\n", 0, sign.start()) + 1 : sign.start()]
            if "#" not in before and ">>>" not in before:
                line, column = text.count("\n", 0, sign.start()) + 1, len(before) + 1
                return file, (line, column, line, column + len(sign[1]))
    return None
