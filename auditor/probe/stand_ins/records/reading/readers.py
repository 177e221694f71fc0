"""The calls that read a file, and what each says about its layout."""

from __future__ import annotations

from typing import Any

from ....tracing.frames import instance_dict
from ..shapes import Shape
from . import data
from .values import UNKNOWN, Call, Reading, Table, is_a, is_plain, strings_in

EXISTENCE_TESTS = ("exists", "isfile", "is_file", "isdir", "is_dir", "check_integrity", "glob", "rglob", "listdir")
_FRAME_READERS = ("read_csv", "read_table", "read_json", "read_parquet", "scan_csv", "ParquetFile")


def read(reading: Reading, call: Call) -> Any:
    """The result of a library's call that is given the file, its path or its content."""
    demand = reading.demand
    if call.name in ("reader", "DictReader") or call.name in _FRAME_READERS:
        return _table(reading, call)
    if call.name in ("loadtxt", "genfromtxt"):
        demand.has_header = bool(call.kwargs.get("skiprows"))
        demand.record.separator = _text(call.kwargs.get("delimiter"), " ")
        demand.record.used_as("float")
        return UNKNOWN
    if call.name in ("load_dataset", "from_json", "from_csv", "from_parquet"):
        return Table(demand.record)
    if instance_dict(call.owner).get("__name__") == "jsonlines":
        demand.record.is_json = True
    return demand.content


def _table(reading: Reading, call: Call) -> Any:
    demand, options = reading.demand, call.kwargs
    record = demand.record
    if call.name == "read_json":
        (record if options.get("lines") is True else demand.content).is_json = True
    elif "parquet" not in call.name.lower():
        usual = "\t" if call.name == "read_table" or options.get("dialect") == "excel-tab" else ","
        record.separator = _text(call.argument(1, "sep", "delimiter", "separator"), usual)
        names = options.get("names") or options.get("fieldnames")
        demand.has_header = options.get("header", None if names or call.name == "reader" else 0) is not None
        data.name_columns(record, names)
    dtypes = options.get("dtype")
    named = [options.get(option) for option in ("index_col", "usecols", "columns", "parse_dates")]
    data.name_columns(record, [*named, list(dtypes) if type(dtypes) is dict else None])
    if options.get("index_col") == 0:
        record.at("id")
    for name in strings_in(options.get("parse_dates")):
        record.at(name).used_as("date")
    return Table(record, is_frame=True) if call.name in _FRAME_READERS else [record]


def split(shape: Shape, separator: Any) -> Any:
    """Of a text, by `str.split`."""
    shape.separator = shape.separator or _text(separator, " ")
    return shape


def _text(value: Any, default: str) -> str:
    # A longer separator of pandas is a pattern, and nearly always one for white space.
    return default if not (is_plain(value) and is_a(value, str)) else " " if "\\s" in value else str(value)
