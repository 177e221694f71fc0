"""What indexing, iterating over and testing a value say about the data."""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from typing import Any

from ..conventions import kind_of
from ..shapes import Shape
from .objects import is_config
from .values import MOST_ITEMS, UNKNOWN, ColumnNames, Reading, Splits, Table, is_a, is_plain, shapes_in, strings_in

_ENDING = re.compile(r"\.\w{2,4}$")
_PYTHON_TYPES = {"text": str, "chat": list, "tokens": list, "label": int, "float": float}


def elements(value: Any) -> list[Any]:
    """What the passes of a loop over it get."""
    if type(value) is Table:
        return [UNKNOWN if value.is_frame else value.record]
    if type(value) is Shape:
        return [value.at(0) if value.separator else value.element()]
    if type(value) is Splits:
        return ["train"]
    if type(value) in (list, tuple, dict) and 0 < len(value) <= MOST_ITEMS:
        return list(value)
    return [UNKNOWN]


def unpacked(value: Any, count: int) -> list[Any]:
    if type(value) is Shape:
        return [value.at(position) for position in range(count)]
    if type(value) in (list, tuple) and len(value) in (1, count):
        return list(value) * (count // len(value))
    return [UNKNOWN] * count


def item_of(reading: Reading, owner: Any, key: Any) -> Any:
    if type(owner) is Splits:
        reading.demand.splits += strings_in(key)
        return owner.table
    if type(owner) is Table:
        return _in_table(owner, key)
    if type(owner) is ColumnNames:
        return _in_columns(owner.record, key)
    if type(key) is slice:
        return owner[key] if is_plain(owner) and is_plain([key.start, key.stop, key.step]) and owner else owner
    if type(owner) is Shape:
        return _in_shape(owner, key)
    if type(key) is Shape:
        allow(key, owner)
        key.is_exclusive = True
    elif type(owner) is list and len(owner) == 1:
        return item_of(reading, owner[0], key) if is_a(key, str) else owner[0]
    elif is_plain(key) and (type(owner) in (str, list, tuple) or is_a(owner, dict) or is_config(owner)):
        with suppress(Exception):
            return dict.get(owner, key, UNKNOWN) if is_a(owner, dict) else owner[key]
    return UNKNOWN


def _in_table(table: Table, key: Any) -> Any:
    if is_a(key, str):
        return [table.record.at(key)]
    if not table.is_frame:
        return table if type(key) in (slice, list) else table.record
    if type(key) is tuple:
        column = key[-1]
        if type(column) is int:
            return [table.record.at(_in_columns(table.record, column))]
        return _in_table(table, column)
    for name in strings_in(key):
        table.record.at(name)
    return table


def _in_shape(shape: Shape, key: Any) -> Any:
    if is_a(key, str) or (type(key) is int and shape.separator):
        return shape.at(key)
    # A key that is not known must not turn a record into a list.
    return UNKNOWN if shape.fields and key is UNKNOWN else shape.element()


def _in_columns(record: Shape, key: Any) -> Any:
    """The name of a column, or its `Shape` for a column's feature."""
    if is_a(key, str):
        return record.at(key)
    if type(key) is not int:
        return UNKNOWN
    for position in range(len(record.fields), abs(key) + 1):
        record.fields[f"column_{position}" if position else "text"] = Shape()
    return list(record.fields)[key] if abs(key) < len(record.fields) else UNKNOWN


def attribute_of_data(value: Any, name: str) -> Any:
    if type(value) is Splits:
        found = attribute_of_data(value.table, name)
        return {"train": found} if name == "column_names" else found
    if type(value) is list:
        return value
    if type(value) is not Table:
        return UNKNOWN
    if name in ("column_names", "features", "columns"):
        return ColumnNames(value.record)
    if not value.is_frame:
        return UNKNOWN
    if name == "values":
        value.record.used_as("float")
    if name in ("iloc", "loc", "at", "iat"):
        return value
    is_column = "pandas" in sys.modules and not hasattr(sys.modules["pandas"].DataFrame, name)
    return [value.record.at(name)] if is_column else UNKNOWN


def allow(shape: Shape, values: Any) -> None:
    """The job compares it with these, or looks it up in them."""
    values = [values] if is_a(values, str) else list(dict.keys(values))[:MOST_ITEMS] if is_a(values, dict) else values
    if type(values) in (list, tuple, set) and is_plain(values):
        shape.choices += sorted((value for value in values if is_a(value, str) and value not in shape.choices), key=str)


def contains(reading: Reading, owner: Any, key: Any, *, insists: bool) -> Any:
    """The data lacks whatever the job can do without. `insists` if it cannot."""
    if type(owner) is Splits:
        reading.demand.splits += strings_in(key)
        return True
    record = owner.record if is_a(owner, Table, ColumnNames) else owner
    if type(record) is Shape and is_a(key, str):
        if record.names and kind_of(record) == "text" and not record.fields:
            return UNKNOWN
        if insists:
            record.at(key)
        return key in record.fields or key in record.added
    if type(key) is Shape:
        allow(key, owner)
    elif is_plain(key) and (is_plain(owner) or type(owner) is dict):
        with suppress(TypeError):
            return key in owner
    return UNKNOWN


def is_instance(reading: Reading, value: Any, kinds: Any) -> Any:
    kinds = kinds if type(kinds) is tuple else (kinds,)
    if not all(type(kind) is type for kind in kinds):
        return UNKNOWN
    if value is reading.demand.content:
        return list in kinds
    if value is reading.demand.content.item:
        return dict in kinds
    if type(value) is Shape:
        expected = dict if value.fields else _PYTHON_TYPES.get(kind_of(value))
        return expected in kinds if expected else UNKNOWN
    return is_a(value, *kinds) if is_plain(value) or shapes_in(value) else UNKNOWN


def truth(value: Any) -> bool | None:
    if is_a(value, Shape, Table, Splits):
        return True
    # A container that is empty now may be filled by code that is not followed.
    if type(value) in (list, tuple, dict):
        return True if value else None
    return bool(value) if is_plain(value) else None


def text_with(parts: list[Any]) -> Any:
    """A text that is built around one value, such as a path, stands for that value."""
    shapes = shapes_in(parts)
    for shape in shapes[-1:]:
        shape.lacks_ending |= any(_ENDING.search(text) for text in strings_in(parts[-1]))
    return shapes[-1] if shapes else UNKNOWN


def record_of(value: Any) -> Shape:
    record: Shape = value.record if type(value) is Table else value
    return record


def add_columns(owner: Any, columns: dict[Any, Any]) -> None:
    is_batch = type(owner) is Table
    for name, value in columns.items():
        record_of(owner).added[name] = value[0] if is_batch and type(value) is list and value else value


def name_columns(record: Shape, names: Any) -> None:
    for name in strings_in(names):
        record.at(name)


def keywords_in(value: Any) -> dict[str, Any]:
    """What `**value` hands over. Anything but a dictionary is kept whole, under `**`."""
    return {key: part for key, part in value.items() if is_a(key, str)} if type(value) is dict else {"**": value}
