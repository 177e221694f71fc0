"""The methods of data sets and data frames, and the loaders and trainers that take them."""

from __future__ import annotations

from typing import Any

from ..conventions import TOKEN_COLUMNS, TRAINERS
from ..shapes import Shape
from . import data
from .language import elements_of, invoke
from .objects import attribute_of
from .values import UNKNOWN, Call, Reading, Splits, Table, is_a, is_plain, parts_of, strings_in

_NAME_COLUMNS = (
    "remove_columns", "select_columns", "cast_column", "class_encode_column", "sort", "unique", "column", "set_format",
    "with_format", "drop", "dropna", "drop_duplicates", "sort_values", "groupby", "set_index", "pop",
)  # fmt: skip
_COUNTS = ("select", "skip", "train_test_split")


def call_on_table(reading: Reading, call: Call, table: Table) -> Any:
    record, first = table.record, call.argument(0, "function", "transform", "func")
    if call.name in ("map", "filter", "set_transform", "with_transform", "apply"):
        return _map(reading, call, table, first)
    if call.name in ("rename_column", "rename_columns", "rename"):
        names = call.argument(0, "original_column_name", "column_mapping", "columns")
        pairs = names.items() if type(names) is dict else [(names, call.argument(1, "new_column_name"))]
        record.added.update({new: record.at(old) for old, new in pairs if is_a(old, str) and is_a(new, str)})
    elif call.name in _NAME_COLUMNS:
        given = [call.kwargs.get(name) for name in ("columns", "column_names", "column", "subset", "by")]
        names = strings_in([*given, *(() if call.name.endswith("_format") else call.args[:1])])
        columns = [record.at(name) for name in names]
        if call.name in ("unique", "column", "pop"):
            return columns
    elif call.name == "add_column" and is_a(first, str):
        record.added[first] = UNKNOWN
    elif call.name in _COUNTS:
        counts = [each.stop if type(each) is range else each for each in call.arguments[:1]]
        counts += [call.kwargs.get("test_size"), call.kwargs.get("train_size")]
        reading.demand.fewest_rows = max([reading.demand.fewest_rows, *(n for n in counts if type(n) is int)])
        return Splits(table) if call.name == "train_test_split" else call.owner
    elif call.name == "get" and is_a(first, str):
        return record.at(first, optional=True)
    elif call.name in ("to_numpy", "astype"):
        record.used_as("float")
    elif call.name in ("keys", "items", "values"):
        return UNKNOWN
    elif call.name in ("iterrows", "itertuples", "iter", "to_pandas", "to_pylist", "to_dict"):
        frame = Table(record, is_frame=True)
        return {"iterrows": [(UNKNOWN, frame)], "itertuples": [frame], "iter": [table], "to_pandas": frame}.get(
            call.name, [record]
        )
    return call.owner


def _map(reading: Reading, call: Call, table: Table, function: Any) -> Any:
    record, options = table.record, call.kwargs
    is_batched = options.get("batched", "transform" in call.name or table.is_frame) is not False
    given = table if is_batched else record
    args = [data.item_of(reading, given, name) for name in strings_in(options.get("input_columns"))] or [given]
    result = invoke(reading, function, *args, **data.keywords_in(options.get("fn_kwargs") or {}))
    removed = options.get("remove_columns")
    data.name_columns(record, removed)
    if call.name == "apply":
        return [result]
    if type(result) is dict:
        data.add_columns(given, result)
    elif result is not given and call.name != "filter":
        data.add_columns(given, dict.fromkeys(TOKEN_COLUMNS, UNKNOWN))
    # Once every column is removed, nothing that follows is asked of the data.
    return call.owner if is_plain(removed) else UNKNOWN


def load_batches(reading: Reading, call: Call) -> Any:
    """As `DataLoader` does."""
    [sample, *_] = elements_of(reading, call.argument(0, "dataset", "train_dataset", "datasets"))
    batch = invoke(reading, call.kwargs.get("collate_fn") or call.kwargs.get("data_collator"), [sample])
    if batch is NotImplemented:
        batch = Table(sample) if type(sample) is Shape else sample
    reading.batch = batch
    return [batch]


def train(reading: Reading, call: Call) -> None:
    """A trainer of Transformers or TRL, which takes the columns that it knows."""
    source = call.kwargs.get("train_dataset")
    if not (tables := [part for part in parts_of([source, call.kwargs.get("eval_dataset")]) if type(part) is Table]):
        load_batches(reading, Call(UNKNOWN, [source], call.kwargs))
        return
    record = tables[0].record
    if invoke(reading, call.kwargs.get("formatting_func"), record) is not NotImplemented:
        return
    load_batches(reading, Call(UNKNOWN, [tables[0]], call.kwargs))
    names = [call.name, *(base.__name__ for base in (call.callee.__mro__ if is_a(call.callee, type) else ()))]
    columns = next((TRAINERS[name] for name in names if name in TRAINERS), {})
    if "text" in columns:
        setting = call.kwargs.get("dataset_text_field") or attribute_of(
            reading, call.kwargs.get("args"), "dataset_text_field"
        )
        columns = {setting: "text"} if is_a(setting, str) else columns
    # They take other sets of columns too, so one that the job has built is left alone.
    is_built = record.fields if "input_ids" in columns else record.fields.keys() & {"messages", "completion"}
    if not record.added and not is_built:
        for name, kind in columns.items():
            record.at(name).used_as(kind)
