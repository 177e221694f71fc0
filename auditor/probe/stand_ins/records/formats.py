"""The content of a missing file of records, in the layout that its reader expects."""

from __future__ import annotations

import csv
import gzip
import io
import json
import os
import re
from typing import Any

from ...state import Probe
from ...tracing.frames import locals_of
from .._contents import is_for_data
from .._missing import words_of
from .guessing import settle
from .reading import asking_frames, is_asked_for_by_a_library, read_ahead_of_file
from .rows import described, in_order, make_rows, row_count
from .shapes import Demand, Shape

_NOT_RECORDS = re.compile(
    r"\b(vocab|merges|tokenizer|requirements|version|readme|license|key|token|hosts?|latest|log|state)\b"
)
_CLASS_LIST = re.compile(r"\b(class|classes|classnames|categories|synsets?)\b")

Made = tuple[bytes, str]


def make_file(probe: Probe, name: str) -> Made | None:
    """None if the file is no data."""
    if is_asked_for_by_a_library():
        return None
    if name.endswith(".gz"):
        made = _make(probe, name, name.removesuffix(".gz"))
        return made and (gzip.compress(made[0], compresslevel=1, mtime=0), made[1])
    return _make(probe, name, name)


def _make(probe: Probe, path: str, name: str) -> Made | None:
    demand, (stem, ending) = Demand(), os.path.splitext(os.path.basename(name).lower())
    with probe.journal.attempt("work out what a missing file must hold"):
        read_ahead_of_file(probe.files, demand, path)
    source, count = os.path.abspath(name), row_count(demand, name)
    if ending in (".json", ".txt") and not _is_data(probe, demand, name):
        return None
    if ending == ".json" and _has_sections(demand):
        return _sections(demand.content, source, count)
    is_json = ending in (".json", ".jsonl", ".ndjson") or demand.record.is_json
    is_table = demand.has_header is not None or (ending in (".csv", ".tsv") and not demand.record.separator)
    if not is_json and not is_table and ending != ".parquet":
        return _lines(demand.record, source, 2 if _CLASS_LIST.search(words_of(stem)) else count)
    settle(probe, demand)
    count = row_count(demand, name)
    if ending != ".parquet" and not is_json:
        return _table(demand, source, count, "\t" if ending == ".tsv" else ",")
    rows = make_rows(demand.record, source, count, holds_images=ending == ".parquet")
    if ending == ".parquet":
        content = _parquet(rows)
    elif ending == ".json" and (demand.content.is_json or not demand.record.is_json):
        content = json.dumps({str(key): row for key, row in enumerate(rows)} if demand.is_keyed else rows).encode()
    else:
        content = "".join(f"{json.dumps(row)}\n" for row in rows).encode()
    return content, described(demand.record, count)


def _is_data(probe: Probe, demand: Demand, name: str) -> bool:
    """Settings are looked up by key. Data is looped over, or is named or held as data is."""
    if _NOT_RECORDS.search(words_of(os.path.basename(name))):
        return False
    content, frames = demand.content, asking_frames()
    if content.fields:
        return _has_sections(demand)
    if content.item and content.item.fields:
        return True
    if demand.is_keyed:
        return False
    holders = [base.__name__ for frame in frames for base in type(locals_of(frame).get("self")).__mro__]
    if any(holder.endswith(("Dataset", "DataModule")) for holder in holders):
        return True
    is_own = bool(frames and probe.files.path_of(frames[0].f_code.co_filename))
    return is_own and (name.endswith(".txt") or bool(is_for_data(os.path.basename(name))))


def _has_sections(demand: Demand) -> bool:
    """Its records are in lists under keys, such as `data` or `annotations`."""
    return any(part.item and part.item.fields for part in demand.content.fields.values())


def _sections(content: Shape, source: str, count: int) -> Made:
    lists = {key: part.item for key, part in content.fields.items() if part.item}
    document = {key: make_rows(lists[key], source, count) if key in lists else {} for key in content.fields}
    return json.dumps(document).encode(), described(max(lists.values(), key=lambda item: len(item.fields)), count)


def _lines(line: Shape, source: str, count: int) -> Made:
    line.item = None
    return "".join(f"{row}\n" for row in make_rows(line, source, count)).encode(), described(line, count)


def _table(demand: Demand, source: str, count: int, usual_separator: str) -> Made:
    record = demand.record
    if all(type(key) is int for key in record.fields):
        columns = {f"column_{place}": part for place, part in enumerate(in_order(record))}
    else:
        columns = {key: part for key, part in record.fields.items() if type(key) is str}
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(columns), delimiter=(record.separator or usual_separator)[0], lineterminator="\n"
    )
    if demand.has_header is not False:
        writer.writeheader()
    writer.writerows(make_rows(table := Shape(fields=dict(columns)), source, count))
    return text.getvalue().encode(), described(table, count)


def _parquet(rows: list[Any]) -> bytes:
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), content := io.BytesIO())
    return content.getvalue()
