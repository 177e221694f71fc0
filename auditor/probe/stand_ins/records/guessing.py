"""Settles the fields of a record: the stated ones, else those that the code asks for, else the usual ones."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ...state import Probe
from ...tracing.frames import instance_dict, locals_of
from ...tracing.syntax import nodes_in, parse, project_frames
from .conventions import kind_by_name, kind_of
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
_NEEDED_IF_OFFERED = ("text", "chat", "label", "role")


def settle(probe: Probe, demand: Demand, usual: tuple[str, ...] = ()) -> None:
    """`usual` are the columns that the reader is known to give."""
    record = demand.record
    _drop_unneeded(demand.content)
    for name in usual:
        record.at(name)
    if record.kind == "float":
        record.fields |= {f"feature_{number}": Shape(kind="float") for number in range(8)}
    if not record.fields:
        record.fields = {name: Shape([name]) for name in _columns_in_sight(probe)}
    has_label = any(kind_of(shape) in ("label", "float") for shape in record.fields.values())
    if not has_label and not record.added.keys() & {"label", "labels"} and _classifies(probe):
        record.fields["label"] = Shape(["label"])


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
