"""Settles the fields of a record: the stated ones, else those that the code asks for, else the usual ones."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from functools import partial
from random import Random
from typing import Any

from ...sample_text import Field, parse_sample
from ...state import Probe
from ...tracing.frames import instance_dict, locals_of
from ...tracing.syntax import nodes_in, parse, project_frames
from .conventions import kind_by_name, kind_of, named_kind
from .shapes import Demand, Shape

_COLUMN_SETTING = re.compile(
    r"(^|_)(text|image|img|caption|label|prompt|response|input|output)_(column|col|field|key)(_name)?$"
)
# Where the code that reads a record was not found: sets of keys that go together, the most telling first.
_USUAL_COLUMNS = (
    "chosen rejected", "instruction output", "conversations", "messages", "prompt completion", "prompt response",
    "question answer", "sentence1 sentence2", "premise hypothesis", "image", "img", "text", "sentence", "content",
)  # fmt: skip
_COMPANIONS = {
    "chosen": "prompt",
    "instruction": "input",
    "question": "context",
    "image": "label caption text",
    "img": "label",
}
_FEWEST_STATED_ROWS, _MOST_NUMBERS = 64, 2_000_000
_NEEDED_IF_OFFERED = ("text", "chat", "label", "role")


# The parts of one data set are alike, even where the code that reads one of them was not found.
_last_fields: dict[Any, Shape] = {}


def settle(probe: Probe, demand: Demand, usual: tuple[str, ...] = ()) -> None:
    """`usual` are the columns that the reader is known to give."""
    record = demand.record
    if stated := stated_fields(probe):
        record.fields = {field.name: _stated_shape(field) for field in stated}
        demand.most_rows = max(_FEWEST_STATED_ROWS, _MOST_NUMBERS // sum(math.prod(field.shape) for field in stated))
        return
    _drop_unneeded(demand.content)
    for name in usual:
        record.at(name)
    if record.kind == "float" and not any(named_kind(part) == "text" for part in record.fields.values()):
        _fill_with_numbers(record)
    if not record.fields:
        record.fields = dict(_last_fields) or {name: Shape([name]) for name in _columns_in_sight(probe)}
    has_label = any(kind_of(shape) in ("label", "float") for shape in record.fields.values())
    if not has_label and not record.added.keys() & {"label", "labels"} and _classifies(probe):
        record.fields["label"] = Shape(["label"])
    _last_fields.clear()
    _last_fields.update({key: part for key, part in record.fields.items() if type(key) is str})


def stated_fields(probe: Probe) -> list[Field]:
    """Those that `--sample` names."""
    return [field for field in parse_sample(probe.orders.sample) if field.name] if probe.orders.sample else []


def _stated_shape(field: Field) -> Shape:
    if field.dtype != "str":
        return Shape(stated=partial(_numbers, field, field.shape))
    kind = kind_by_name(str(field.name)) or "text"
    return Shape(kind=kind if kind.endswith("path") else "text")


def _numbers(field: Field, sizes: tuple[int, ...], random: Random) -> Any:
    if sizes:
        return [_numbers(field, sizes[1:], random) for _ in range(sizes[0])]
    if field.dtype == "bool":
        return random.random() < 0.5
    return random.randrange(field.bound) if field.bound else random.random()


def _fill_with_numbers(record: Shape) -> None:
    """For a table that is used whole, as an array."""
    for part in record.fields.values():
        part.used_as(named_kind(part) or "float")
    record.fields |= {f"feature_{number}": Shape(kind="float") for number in range(8)}


def _drop_unneeded(shape: Shape) -> None:
    """Of the keys that the job can do without, it gets those that a record is about."""
    for key, part in list(shape.fields.items()):
        if part.optional and kind_by_name(key) not in _NEEDED_IF_OFFERED and not part.fields:
            del shape.fields[key]
    for part in filter(None, (*shape.fields.values(), shape.item)):
        _drop_unneeded(part)


def _columns_in_sight(probe: Probe) -> list[str]:
    if named := [value for name, value in settings(probe) if _COLUMN_SETTING.search(name)]:
        return named
    running = [frame.f_code.co_filename for frame in project_frames(probe.files)]
    loaded = [namespace["__file__"] for namespace in probe.files.loaded_modules().values()]
    for filenames in (running[:1], running, [name for name in loaded if "data" in str(probe.files.path_of(name))]):
        keys = {getattr(node.slice, "value", None) for name in filenames for node in nodes_in(parse(name), "Subscript")}
        found = [name for names in _USUAL_COLUMNS if keys.issuperset(names.split()) for name in names.split()]
        if found:
            return found + [extra for name in found for extra in _COMPANIONS.get(name, "").split() if extra in keys]
    return ["text"]


def settings(probe: Probe) -> Iterator[tuple[str, str]]:
    """The texts among the running functions' variables, and in the objects that those hold, with their names."""
    for frame in project_frames(probe.files):
        variables = locals_of(frame)
        holders: list[Any] = [value if type(value) is dict else instance_dict(value) for value in variables.values()]
        for holder in (variables, *holders):
            yield from ((name, value) for name, value in list(holder.items()) if type(name) is type(value) is str)


def _classifies(probe: Probe) -> bool:
    """Such a model takes its labels from a column that the job's own code need never name."""
    names = (name for frame in project_frames(probe.files) for name in frame.f_code.co_names)
    return any(name.endswith(("ForSequenceClassification", "ForImageClassification")) for name in names)
