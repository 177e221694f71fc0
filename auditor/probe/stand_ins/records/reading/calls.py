"""Gives each call a result: from the callee's source if that is followed, else from what libraries are known to do."""

from __future__ import annotations

import os
from contextlib import suppress
from string import Formatter
from typing import Any

from ..conventions import KIND_BY_CALL, TOKEN_COLUMNS
from ..shapes import Shape
from . import data, readers, tables
from .language import elements_of, invoke, result_of
from .objects import attribute_of, holds_data, is_config, is_source, joined
from .values import UNKNOWN, Call, ColumnNames, Reading, Splits, Table, is_a, is_live, is_plain, parts_of, shapes_in

# They give back what they got, as far as its records go.
_KEEPING = (
    "list", "tuple", "dict", "set", "sorted", "reversed", "iter", "tqdm", "track", "copy", "deepcopy", "islice",
    "cycle", "sample", "Subset", "array", "asarray", "str", "Path", "fspath", "normpath", "abspath", "expanduser",
)  # fmt: skip
_LOADERS = ("DataLoader", "StatefulDataLoader")


def perform(reading: Reading, call: Call) -> Any:
    if (result := _builtin(reading, call)) is not NotImplemented:
        return result
    bound = call.callee.args if type(call.callee) is Call else [call.callee]
    if not holds_data(reading, [call.owner, *call.arguments, *bound]) and call.name != "__init__":
        return call
    if "train_dataset" in call.kwargs and "Trainer" in call.name:
        tables.train(reading, call)
        return UNKNOWN
    if (result := invoke(reading, call.callee, *call.args, **call.kwargs)) is not NotImplemented:
        return result
    if (result := _method(reading, call)) is not NotImplemented:
        return result
    return _function(reading, call)


def _builtin(reading: Reading, call: Call) -> Any:
    owner, first, second = call.owner, call.argument(0), call.argument(1)
    if call.name == "partial":
        return Call(first, call.args[1:], call.kwargs, is_partial=True)
    if call.callee is isinstance:
        return data.is_instance(reading, first, second)
    if call.callee is getattr and is_a(second, str):
        return joined(reading, [attribute_of(reading, result_of(reading, first), second), call.argument(2)])
    if call.callee is enumerate or call.callee is zip:
        sources = [UNKNOWN, first] if call.callee is enumerate else call.args
        return [tuple(elements_of(reading, source)[0] for source in sources)]
    if type(owner) is dict or (is_live(owner) and is_config(owner) and call.name == "get"):
        if call.name in ("get", "pop"):
            found = data.item_of(reading, owner, first)
            return call.argument(1, default=None) if found is UNKNOWN and is_plain(first) else found
        if call.name in ("items", "keys", "values"):
            return list(getattr(owner, call.name)())
    is_pure = is_a(owner, str) or any(
        call.callee is pure for pure in (str, range, min, max, os.path.join, os.path.splitext)
    )
    if is_pure and is_plain(call.arguments):
        with suppress(Exception):
            return (getattr(str(owner), call.name) if is_a(owner, str) else call.callee)(*call.args, **call.kwargs)
    return NotImplemented


def _method(reading: Reading, call: Call) -> Any:
    owner, first = call.owner, call.argument(0)
    if type(owner) is Splits:
        if call.name in ("get", "pop"):
            return data.item_of(reading, owner, first)
        views = {"keys": owner, "values": [owner.table], "items": [("train", owner.table)]}
        return views.get(call.name) or tables.call_on_table(reading, call, owner.table)
    if type(owner) is Table:
        return tables.call_on_table(reading, call, owner)
    if type(owner) is ColumnNames:
        data.name_columns(owner.record, first if call.name in ("remove", "index", "drop") else None)
        return owner
    if type(owner) is Shape:
        return _call_on_shape(reading, call, owner)
    if type(owner) is list and (shapes := shapes_in(owner)):
        # A column of a data frame.
        if call.name in ("map", "apply"):
            data.allow(shapes[0], first)
            return [invoke(reading, first, shapes[0])]
        if call.name in ("to", "cuda") or (call.name == "astype" and first is not str):
            shapes[0].used_as("number")
        return owner
    if is_a(owner, str) and call.name in ("format", "format_map"):
        record = first if call.name == "format_map" else call.kwargs.get("**")
        for _, name, _, _ in Formatter().parse(owner) if is_a(record, Shape, Table) else ():
            data.name_columns(data.record_of(record), name or None)
        return UNKNOWN if is_a(record, Shape, Table) else data.text_with([*call.arguments, owner])
    if call.name == "index" and type(first) is Shape:
        data.allow(first, owner)
    return NotImplemented


def _call_on_shape(reading: Reading, call: Call, shape: Shape) -> Any:
    first, is_whole = call.argument(0, "sep"), shape is reading.demand.content
    if call.name in ("get", "pop") and is_a(first, str):
        return shape.at(first, optional=call.name == "get" or len(call.args) > 1)
    if call.name in ("items", "values", "keys"):
        reading.demand.is_keyed |= is_whole
        views = {"items": [(UNKNOWN, shape.element())], "values": [shape.element()]} if is_whole else {}
        return views.get(call.name, ColumnNames(shape) if call.name == "keys" else UNKNOWN)
    if call.name == "update" and type(first) is dict:
        data.add_columns(shape, first)
    elif is_whole:
        return shape.element() if call.name == "readline" else shape
    elif call.name in ("split", "rsplit"):
        return readers.split(shape, first)
    elif call.name in ("convert", "resize", "thumbnail"):
        shape.used_as("image")
    elif call.name in ("to", "cuda"):
        shape.used_as("number")
    return shape


def _function(reading: Reading, call: Call) -> Any:
    given = [value for value in call.arguments if holds_data(reading, value)]
    first = joined(reading, given)
    if call.name in _LOADERS:
        return tables.load_batches(reading, call)
    if call.name in _KEEPING:
        return first
    if first is reading.demand.content and call.name in ("reader", "DictReader", "read_csv", "read_json"):
        return readers.read(reading, call)
    if is_source(reading, first) or is_source(reading, call.owner):
        is_reader = call.name in ("open", "load_dataset") or call.name.startswith("read_")
        return readers.read(reading, call) if is_reader else UNKNOWN
    if call.name in ("load", "loads") and type(first) is Shape and not _is_numpy(call.owner):
        first.is_json = True
        return first
    if call.name in ("next", "choice"):
        if call.name == "next" and reading.demand.has_header is False:
            reading.demand.has_header = True
        return elements_of(reading, first)[0]
    if call.name in ("random_split", "train_test_split"):
        return [first]
    if call.name in ("from_list", "from_pandas", "DataFrame", "concatenate_datasets", "interleave_datasets", "concat"):
        [record, *_] = [part.record for part in parts_of(first) if type(part) is Table] or elements_of(reading, first)
        return Table(record, is_frame=call.name in ("DataFrame", "concat")) if type(record) is Shape else UNKNOWN
    if call.name in ("DatasetDict", "IterableDatasetDict"):
        return next((Splits(part) for part in parts_of(first) if type(part) is Table), first)
    if call.name == "prepare":
        return tuple(call.args) if len(call.args) > 1 else first
    return _consume(reading, call, first)


def _is_numpy(owner: Any) -> bool:
    return is_a(owner, type(os)) and "json" not in owner.__name__


def _consume(reading: Reading, call: Call, first: Any) -> Any:
    """By a function that is not followed."""
    name = call.name.lower()
    kind = KIND_BY_CALL.get(f"{call.owner.__name__}.{name}" if is_a(call.owner, type(os)) else "") or KIND_BY_CALL.get(
        name
    )
    if name in ("join", "joinpath"):
        return data.text_with(call.args)
    for shape in shapes_in(call.args[:1]) if kind else ():
        if shape not in (reading.demand.content, reading.demand.content.item):
            shape.used_as(str(kind))
    if "tokeniz" in name or name in ("encode_plus", "batch_encode_plus", "processor"):
        return dict.fromkeys(TOKEN_COLUMNS, UNKNOWN)
    if type(batch := call.kwargs.get("**")) is Table and not batch.record.fields and not batch.record.added:
        data.name_columns(batch.record, ["input_ids", "attention_mask", "labels"])
    return first if is_a(first, Table, Splits) and name != "len" else UNKNOWN
