"""Data sets that hold a whole corpus as Python objects, which each worker comes to copy."""

import re
from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.graphs import ancestors
from auditor.analysis.domain.values import (
    MISSING,
    Container,
    External,
    Instance,
    Unknown,
    Value,
    instances_in,
    is_a,
    options,
)
from auditor.analysis.queries.reach import reach
from auditor.analysis.timeline.events.data import LoaderBuilt
from auditor.analysis.timeline.events.files import FILE_PATH
from auditor.analysis.timeline.events.language import CallMade
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Doubt, Location

MANY_WORKERS = 4

_PARSERS = re.compile(r"(u|or|simple)?json\.loads?|(_|c)?[pP]ickle\.loads?|mm(cv|engine)\.load|csv\.\w*[rR]eader")
_LINES = (".readlines", ".splitlines")
_LOADS_A_FILE = re.compile(r"open|load(?!s$)|read", re.IGNORECASE)
# What is asked of such a result shows that it is an array or a table.
_FLAT = frozenset({"shape", "iloc", "loc", "astype", "dtype", "reshape"})


class HeldCorpus(Struct, frozen=True):
    built: LoaderBuilt
    # `Class.attribute`
    holder: str
    read_at: Location
    when: Condition
    doubts: set[Doubt]


def held_corpora(timeline: Timeline) -> Iterator[HeldCorpus]:
    loaders = [built for built in timeline.of(LoaderBuilt) if _has_many_workers(built)]
    calls = {call.site.location: call for call in timeline.calls} if loaders else {}
    for built in loaders:
        for dataset in _own_datasets(built.dataset):
            for name, records in _held_by_sample(dataset, built):
                if at := _read_at(records, built, calls):
                    when = built.guard & built.workers.several
                    doubts: set[Doubt] = {"needs-a-run", *reach(timeline, built, when)}  # for their number
                    yield HeldCorpus(built, f"{dataset.cls.name}.{name}", at, when, doubts)
                    break


def _has_many_workers(built: LoaderBuilt) -> bool:
    workers = built.workers
    is_few = workers.usual is not None and workers.usual < MANY_WORKERS
    return not (workers.guessed or is_few) and bool(built.guard & workers.several)


def _own_datasets(value: Value, depth: int = 3) -> Iterator[Instance]:
    for dataset in instances_in(value):
        if dataset.cls.in_project:
            yield dataset
        elif depth and is_a(dataset, "Subset"):
            yield from _own_datasets(dataset.slots.values.get("dataset", MISSING), depth - 1)
        elif depth and isinstance(parts := dataset.slots.values.get("datasets"), Container):
            yield from (inner for part in parts.contents() for inner in _own_datasets(part, depth - 1))


def _held_by_sample(dataset: Instance, built: LoaderBuilt) -> Iterator[tuple[str, Value]]:
    for name, held in dataset.slots.values.items():
        for _, value in options(held):
            is_flat = isinstance(value, Unknown) and not _FLAT.isdisjoint(value.slots.values)
            if not is_flat and any(value is one for one in built.by_sample):
                yield str(name), value


def _read_at(records: Value, built: LoaderBuilt, calls: dict[Location, CallMade]) -> Location | None:
    # Lines that name the files which a worker opens are an index, and small beside the data.
    is_index = any(_LOADS_A_FILE.search(_library_name(call.callee).rpartition(".")[2]) for call in built.calls)
    for source in _origins(records):
        call = calls.get(source.made_at) if source.made_at else None
        if call and (_parses(call) or (_gives_lines(call, records) and not is_index)):
            return source.made_at
    return None


def _library_name(callee: Value) -> str:
    """Dotted for a function, `.name` for a method, and empty for the project's own."""
    if isinstance(callee, External):
        return callee.name
    return f".{callee.name}" if isinstance(callee, Unknown) and callee.owner is not None else ""


def _parses(call: CallMade) -> bool:
    name = _library_name(call.callee)
    return name == ".to_dict" or bool(_PARSERS.fullmatch(name))


def _gives_lines(call: CallMade, records: Value) -> bool:
    name = _library_name(call.callee)
    if name == "builtins.open":
        return isinstance(records, Container)
    text = call.callee.owner if isinstance(call.callee, Unknown) else None
    return name in _LINES or (name == ".split" and isinstance(text, Unknown) and FILE_PATH in text.slots.values)


def _origins(value: Value) -> list[Unknown]:
    """A list's items and all that went into them; or a value, and the wholes that it is a part of."""
    if isinstance(value, Container):
        items = [inner for item in value.contents() for inner in (item, *_contents(item))]
        return [] if value.exact else list(ancestors(items))
    found = []
    while isinstance(value, Unknown) and not value.role and value not in found:
        found.append(value)
        value = value.owner or MISSING
    return found


def _contents(value: Value) -> list[Value]:
    return list(value.contents()) if isinstance(value, Container) else []
