"""Searches the text of the files around a script or a library file, for what the interpreter never gets to run."""

from pathlib import Path

from msgspec import Struct

from auditor.analysis.domain.conditions import LAUNCHED
from auditor.analysis.domain.sites import Site
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.timeline.events.device import NoSelectionNearby, RanksNearby
from auditor.model.finding import Location
from auditor.sources.files.reading import is_file
from auditor.sources.project import Project
from auditor.sources.python import ir
from auditor.sources.python.entry_points import has_main_guard
from auditor.sources.search.code_text import mention_in

_SEVERAL_RANKS = (
    r"\b(init_process_group|init_distributed|DistributedDataParallel|all_reduce|Accelerator)(?=\()"
    r"|\b(local_rank|LOCAL_RANK|ddp_find_unused_parameters)\b"
)
_SELECTS = (
    r"\b(set_device\w*|device_index|Accelerator|PartialState|Fabric|init_device_mesh|cuda\.device|CUDA_VISIBLE_DEVICES"
    r"|TrainingArguments|deepspeed|lightning|pytorch_lightning)\b"
)


class Search(Struct):
    done: bool = False


def look_around(m: Machine) -> None:
    """Once for each file, and only when it does something that a device rule could report."""
    search = m.state(Search)
    if search.done:
        return
    search.done = True
    place = _top_package(m) or m.main.path
    # What a script leaves uncalled is its own, not a library for its neighbours.
    if m.library and _is_a_script(m):
        found = mention_in(m.main.path, _SEVERAL_RANKS)
    else:
        found = m.project.first_mention(_SEVERAL_RANKS, place)
    moment = m.now()._replace(guard=LAUNCHED)
    if found:
        there = moment._replace(site=Site(m.project.relative(found.file), ir.Opaque(found.span)))
        reason = "the code around this file is written for several ranks"
        m.emit(RanksNearby(there, reason, "bare", "torchrun", circumstantial=True))
    if m.library and not m.project.first_mention(_SELECTS, place):
        m.emit(NoSelectionNearby(moment))


def search_project(project: Project, pattern: str) -> Location | None:
    found = project.first_mention(pattern, project.root)
    return Location(project.relative(found.file), *found.span) if found else None


def _is_a_script(m: Machine) -> bool:
    module = m.store.load(m.main.path)
    return isinstance(module, ir.Module) and has_main_guard(module) and not m.project.importers([m.main.path], 1)


def _top_package(m: Machine) -> Path | None:
    packages = [folder for folder in m.main.path.parents if folder.is_relative_to(m.project.root)]
    return next((folder for folder in reversed(packages) if is_file(folder / "__init__.py")), None)
