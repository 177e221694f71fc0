"""Searches the text of the files around a script or a library file, for what the interpreter never gets to run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from auditor.analysis.conditions import LAUNCHED
from auditor.analysis.device_events import NoSelectionNearby, RanksNearby
from auditor.analysis.entry_points import has_main_guard
from auditor.analysis.events import Site
from auditor.analysis.interpreter.machine import Machine
from auditor.sources.files import is_file, read_text
from auditor.sources.project import Project
from auditor.sources.python import ir

_SEVERAL_RANKS = re.compile(
    r"\b(init_process_group|init_distributed|DistributedDataParallel|all_reduce|Accelerator)(?=\()"
    r"|\b(local_rank|LOCAL_RANK|ddp_find_unused_parameters)\b"
)
_SELECTS = re.compile(
    r"\b(set_device\w*|device_index|Accelerator|PartialState|Fabric|init_device_mesh|cuda\.device|CUDA_VISIBLE_DEVICES"
    r"|TrainingArguments|deepspeed|lightning|pytorch_lightning)\b"
)


@dataclass
class Search:
    done: bool = False


def look_around(m: Machine) -> None:
    """Once for each file, and only when it does something that a device rule could report."""
    search = m.state(Search)
    if search.done:
        return
    search.done = True
    files = tuple(_neighbours(m.project, m.main.path))
    # What a script leaves uncalled is its own, not a library for its neighbours.
    callers = (m.main.path,) if m.library and _is_a_script(m) else files
    moment = m.now()._replace(guard=LAUNCHED)
    if found := _first_match(callers, _SEVERAL_RANKS):
        there = moment._replace(site=Site(m.project.relative(found[0]), ir.Opaque(found[1])))
        reason = "the code around this file is written for several ranks"
        m.emit(RanksNearby(there, reason, "bare", "torchrun", circumstantial=True))
    if m.library and not _first_match(files, _SELECTS):
        m.emit(NoSelectionNearby(moment))


def _is_a_script(m: Machine) -> bool:
    module = m.store.load(m.main.path)
    return isinstance(module, ir.Module) and has_main_guard(module) and not m.project.importers([m.main.path], 1)


def _neighbours(project: Project, file: Path) -> Iterator[Path]:
    """Its top-level package, and the scripts beside that."""
    packages = [folder for folder in file.parents if folder.is_relative_to(project.root)]
    top = next((folder for folder in reversed(packages) if is_file(folder / "__init__.py")), None)
    beside, inside = (top or file).parent.parts, (top or file).parts
    for other in project.all_files():
        if other.suffix == ".py" and (other.parts[:-1] == beside or other.parts[: len(inside)] == inside):
            yield other


def _first_match(files: tuple[Path, ...], pattern: re.Pattern[str]) -> tuple[Path, ir.Span] | None:
    for file in files:
        try:
            changed = file.stat().st_mtime_ns
        except OSError:
            continue
        if span := _match_in(file, changed, pattern):
            return file, span
    return None


@lru_cache(maxsize=16_384)
def _match_in(file: Path, changed: int, pattern: re.Pattern[str]) -> ir.Span | None:
    text = read_text(file)
    for sign in pattern.finditer(text):
        before = text[text.rfind("\n", 0, sign.start()) + 1 : sign.start()]
        if "#" not in before and ">>>" not in before:
            line, column = text.count("\n", 0, sign.start()) + 1, len(before) + 1
            return line, column, line, column + len(sign[0])
    return None
