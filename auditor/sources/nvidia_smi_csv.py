"""Reads the CSV of `nvidia-smi --query-compute-apps`, and of a `--query-gpu` saved in the same file."""

import re
from collections.abc import Iterator, Sequence

from auditor.model.errors import UsageError
from auditor.model.gpu_recording import GpuListing, GpuState, Holder
from auditor.model.units import MIB

QUERY = "nvidia-smi --query-compute-apps=gpu_uuid,pid,process_name,used_memory --format=csv"

MOST_GPUS = 1024

Row = dict[str, str]

_COLUMNS = {
    "gpu_uuid": "uuid",
    "gpu_bus_id": "bus_id",
    "pci.bus_id": "bus_id",
    "used_gpu_memory": "used_memory",
    "process_name": "name",
}
_HEADING = re.compile(r"([a-z_][a-z0-9_.]*)(?: \[.+\])?")
# What a column holds when `noheader` left its name out.
_SHAPES = {
    "uuid": re.compile(r"(GPU|MIG)-[0-9a-f-]{8,}"),
    "bus_id": re.compile(r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d"),
    "used_memory": re.compile(r"\d+ MiB|\[N/A\]"),
    "pid": re.compile(r"\d+"),
}
_NUMBER = re.compile(r"(\d{1,10})(?: MiB)?")


def parse_queries(lines: Sequence[str]) -> GpuListing | None:
    """None if the text holds no query of processes."""
    queries = list(_queries(lines))
    readings = [query for query in queries if "pid" in query[0]] or _without_header(lines)
    if not readings:
        return None
    columns, rows = readings[-1]
    key = next((column for column in ("uuid", "bus_id") if column in columns), None)
    if key is None:
        raise UsageError(f"the query does not say which GPU each process is on. Use `{QUERY}`")
    latest = _last_reading(rows, key)
    notes = ["The file holds several readings. This is the last."] if len(readings) > 1 or latest != rows else []
    cards = {row[key]: row for names, table in queries if "pid" not in names for row in table if key in row}
    identities = list(dict.fromkeys([*cards, *(row[key] for row in latest)]))
    if len(identities) > MOST_GPUS:
        raise UsageError(f"it lists more than {MOST_GPUS:,} GPUs")
    indices = [_number(cards.get(identity, {}).get("index")) for identity in identities]
    if None in indices:
        indices = [(sorted(identities) if key == "bus_id" else identities).index(each) for each in identities]
        legend = ", ".join(f"GPU {index} is {each}" for index, each in sorted(zip(indices, identities, strict=True)))
        notes.append(f"The query gives no GPU numbers, so these may differ from the driver's: {legend}.")
    gpus = [
        _gpu(index or 0, cards.get(identity, {key: identity}), [row for row in latest if row[key] == identity])
        for index, identity in zip(indices, identities, strict=True)
    ]
    return GpuListing(sorted(gpus, key=lambda gpu: gpu.index), notes)


def _queries(lines: Sequence[str]) -> Iterator[tuple[list[str], list[Row]]]:
    """Each header line with the rows under it."""
    columns: list[str] = []
    rows: list[Row] = []
    for line in lines:
        cells = line.split(", ")
        headings = [heading[1] for cell in cells if (heading := _HEADING.fullmatch(cell))]
        if len(headings) == len(cells) > 1:
            if columns:
                yield columns, rows
            columns, rows = [_COLUMNS.get(heading, heading) for heading in headings], []
        elif columns and len(cells) > 1:
            rows.append(_row(columns, cells))
    if columns:
        yield columns, rows


def _row(columns: list[str], cells: list[str]) -> Row:
    # nvidia-smi does not quote a comma in a process's name.
    if len(cells) > len(columns) and "name" in columns:
        name = slice(columns.index("name"), columns.index("name") + len(cells) - len(columns) + 1)
        cells[name] = [", ".join(cells[name])]
    row = dict(zip(columns, cells, strict=False))
    if "pid" in columns and (len(cells) != len(columns) or _number(row["pid"]) is None):
        raise UsageError(f"the row `{', '.join(cells)}` does not fit the query's header")
    return row


def _without_header(lines: Sequence[str]) -> list[tuple[list[str], list[Row]]]:
    table = [line.split(", ") for line in lines if ", " in line]
    first = table[0] if table else []
    columns = [next((name for name, shape in _SHAPES.items() if shape.fullmatch(cell)), "name") for cell in first]
    if "pid" not in columns or not {"uuid", "bus_id"} & set(columns):
        return []
    # `index, uuid, memory.used` has the same shapes as a process's row, but a GPU's number is no PID.
    if columns.count("pid") > 1 or int(first[columns.index("pid")][:10]) == 0:
        raise UsageError(f"without a header the columns cannot be told apart. Use `{QUERY}`")
    return [(columns, [_row(columns, cells) for cells in table])]


def _last_reading(rows: list[Row], key: str) -> list[Row]:
    """A looping query prints its header once, so a new reading shows only in a row that repeats."""
    reading: dict[tuple[str, str], Row] = {}
    for row in rows:
        if (row[key], row["pid"]) in reading:
            reading = {}
        reading[row[key], row["pid"]] = row
    return list(reading.values())


def _gpu(index: int, card: Row, processes: list[Row]) -> GpuState:
    return GpuState(
        index=index,
        name=card.get("name") or next((row.get("gpu_name") for row in processes), None),
        uuid=card.get("uuid"),
        bus_id=card.get("bus_id"),
        total_bytes=_size(card.get("memory.total")),
        used_bytes=_size(card.get("memory.used")),
        holders=[
            Holder(_number(row["pid"]) or 0, _size(row.get("used_memory")), row.get("name", "")) for row in processes
        ],
    )


def _number(cell: str | None) -> int | None:
    number = _NUMBER.fullmatch(cell or "")
    return int(number[1]) if number else None


def _size(cell: str | None) -> int | None:
    mebibytes = _number(cell)
    return None if mebibytes is None else mebibytes * MIB
