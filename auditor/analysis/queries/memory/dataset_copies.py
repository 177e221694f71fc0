"""Data sets that hold a whole corpus as Python objects, which each worker comes to copy."""

import re
from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.graphs import ancestors
from auditor.analysis.domain.values import MISSING, Container, Instance, Unknown, Value, instances_in, is_a, options
from auditor.analysis.timeline.events.data import LoaderBuilt
from auditor.analysis.timeline.executed import Executed, method_named, nodes_of
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Location
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

MANY_WORKERS = 4

_PARSERS = re.compile(
    r"(u|or|simple)?json\.loads?|(c?[pP]ickle|pkl|mmcv|mmengine)\.loads?|csv\.\w*[rR]eader|.*\.to_dict"
)
_LINES = re.compile(r".*\.(readlines|splitlines)|\.open")
_LOADS_A_FILE = re.compile(r"open|load|read", re.IGNORECASE)
# What is asked of such a result shows that it is an array or a table.
_FLAT = frozenset({"shape", "iloc", "loc", "astype", "dtype", "reshape"})


class HeldCorpus(Struct, frozen=True):
    built: LoaderBuilt
    # `Class.attribute`
    holder: str
    read_at: Location
    when: Condition


def held_corpora(timeline: Timeline) -> Iterator[HeldCorpus]:
    for built in timeline.of(LoaderBuilt):
        workers = built.workers
        if workers.guessed or (workers.usual is not None and workers.usual < MANY_WORKERS):
            continue
        for dataset in _own_datasets(built.dataset):
            for name in _per_sample_attributes(dataset):
                at = _read_at(dataset, name, built.code)
                if at and (when := built.guard & workers.several):
                    yield HeldCorpus(built, f"{dataset.cls.name}.{name}", at, when)
                    break


def _own_datasets(value: Value, depth: int = 3) -> Iterator[Instance]:
    for dataset in instances_in(value):
        if dataset.cls.in_project:
            yield dataset
        elif depth and is_a(dataset, "Subset"):
            yield from _own_datasets(dataset.slots.values.get("dataset", MISSING), depth - 1)
        elif depth and isinstance(parts := dataset.slots.values.get("datasets"), Container):
            yield from (inner for part in parts.contents() for inner in _own_datasets(part, depth - 1))


def _per_sample_attributes(dataset: Instance) -> list[str]:
    """Those that `__getitem__` indexes with its argument, or that `__len__` counts."""
    item, length = method_named(dataset.cls, "__getitem__"), method_named(dataset.cls, "__len__")
    if not item or len(item.definition.parameters) < 2:
        return []
    index, nodes = item.definition.parameters[1].name, nodes_of(dataset.cls)
    held = [
        node.value
        for node in walk(item.definition.body)
        if isinstance(node, ir.Subscript) and isinstance(node.index, ir.Name) and node.index.name == index
    ]
    counted = [node for node in walk(length.definition.body if length else []) if isinstance(node, ir.Call)]
    held += [call.arguments[0].value for call in counted if last_name(call.callee) == "len" and call.arguments]
    flat = {last_name(node.value) for node in nodes if isinstance(node, ir.Attribute) and node.name in _FLAT}
    return [
        name for name in dict.fromkeys(node.name for node in held if isinstance(node, ir.Attribute)) if name not in flat
    ]


def _read_at(dataset: Instance, name: str, code: Executed) -> Location | None:
    item = method_named(dataset.cls, "__getitem__")
    calls = [node for node in walk(item.definition.body if item else []) if isinstance(node, ir.Call)]
    # Lines that name the files which `__getitem__` opens are an index, and small beside the data.
    is_index = any(_LOADS_A_FILE.search(last_name(call.callee)) and last_name(call.callee) != "loads" for call in calls)
    for _, value in options(dataset.slots.values.get(name, MISSING)):
        for source in _origins(value):
            callee = code.called_at(source.made_at)
            is_lines = _LINES.fullmatch(callee) and (isinstance(value, Container) or callee != ".open")
            is_lines = is_lines or _is_list_of_file(code.call_at(source.made_at))
            if _PARSERS.fullmatch(callee) or (is_lines and not is_index):
                return source.made_at
    return None


def _is_list_of_file(call: ir.Call | None) -> bool:
    """`file.read().split(...)`"""
    match call:
        case ir.Call(callee=ir.Attribute(name="split", value=ir.Call(callee=ir.Attribute(name="read" | "read_text")))):
            return True
    return False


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
