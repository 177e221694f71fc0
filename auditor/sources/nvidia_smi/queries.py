"""Reads the CSV of `nvidia-smi --query-compute-apps`, and of a `--query-gpu` saved in the same file."""

import re
from collections.abc import Iterable, Iterator, Sequence

from auditor.model.errors import UsageError
from auditor.model.gpu_recording import GpuListing, GpuState, Holder
from auditor.model.units import MIB
from auditor.sources.nvidia_smi.omissions import last_of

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
_NUMBER = re.compile(r"(\d{1,10})(?: ?MiB)?")


def parse_queries(lines: Sequence[str]) -> GpuListing | None:
    """None if the text holds no query of processes."""
    queries = list(_queries(lines))
    readings = [query for query in queries if "pid" in query[0]] or _without_header(lines)
    if not readings:
        return None
    if not all({"uuid", "bus_id"} & set(columns) for columns, _ in readings):
        raise UsageError(f"the query does not say which GPU each process is on. Use `{QUERY}`")
    key = "uuid" if "uuid" in readings[-1][0] else "bus_id"
    if any(key not in columns for columns, _ in readings):
        raise UsageError(f"its queries name the GPUs in different ways. Use `{QUERY}`")
    passes = [each for _, rows in readings for each in _passes(rows, key)]
    cards = {row[key]: row for names, table in queries if "pid" not in names for row in table if key in row}
    identities = list(dict.fromkeys([*cards, *(row[key] for rows in reversed(passes) for row in rows)]))
    if len(identities) > MOST_GPUS:
        raise UsageError(f"it lists more than {MOST_GPUS:,} GPUs")
    indices, notes = [_number(cards.get(identity, {}).get("index")) for identity in identities], []
    if None in indices:
        indices = [(sorted(identities) if key == "bus_id" else identities).index(each) for each in identities]
        legend = ", ".join(f"GPU {index} is {each}" for index, each in sorted(zip(indices, identities, strict=True)))
        notes.append(f"The query gives no GPU numbers, so these may differ from the driver's: {legend}.")
    index_of = dict(zip(identities, indices, strict=True))

    def gpus_in(rows: list[Row], known: Iterable[str]) -> list[GpuState]:
        gpus = [
            _gpu(index_of[each] or 0, cards.get(each, {key: each}), [row for row in rows if row[key] == each])
            for each in dict.fromkeys([*known, *(row[key] for row in rows)])
        ]
        return sorted(gpus, key=lambda gpu: gpu.index)

    listing = last_of([*(gpus_in(rows, ()) for rows in passes[:-1]), gpus_in(passes[-1], identities)])
    listing.notes += notes
    # `_row` has refused the other lines that do not fit.
    first = next((place for place, line in enumerate(lines) if _headings(line)), 0)
    stray = [line for place, line in enumerate(lines) if place < first or len(_cells(line)) < 2]
    if unread := [line for line in stray if is_row_of_a_query(line) or _SHAPES[key].fullmatch(line.strip(", "))]:
        raise UsageError(f"the row `{unread[0]}` does not fit the query's header")
    return listing


def is_row_of_a_query(line: str) -> bool:
    """Whether it names a GPU and has a number that may be a PID, whatever separates them."""
    cells = re.split(r"[,; ]+", line)
    has_gpu = any(_SHAPES[name].fullmatch(cell) for cell in cells for name in ("uuid", "bus_id"))
    has_pid = any(cell.isdecimal() and after != "MiB" for cell, after in zip(cells, [*cells[1:], ""], strict=True))
    # A query of the cards starts with a GPU's number.
    return "|" not in line and has_gpu and has_pid and not (cells[0].isdecimal() and len(cells[0]) < 3)


def _cells(line: str) -> list[str]:
    """A spreadsheet saves them without the blanks."""
    return [cell.strip(' "') for cell in line.split(",")]


def _headings(line: str) -> list[str]:
    """Empty unless the line is a header."""
    cells = _cells(line)
    headings = [heading[1] for cell in cells if (heading := _HEADING.fullmatch(cell))]
    return [_COLUMNS.get(heading, heading) for heading in headings] if len(headings) == len(cells) > 1 else []


def _queries(lines: Sequence[str]) -> Iterator[tuple[list[str], list[Row]]]:
    """Each header line with the rows under it."""
    columns: list[str] = []
    rows: list[Row] = []
    for line in lines:
        cells = _cells(line)
        if headings := _headings(line):
            if columns:
                yield columns, rows
            columns, rows = headings, []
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
    table = [_cells(line) for line in lines if "," in line]
    first = table[0] if table else []
    columns = [next((name for name, shape in _SHAPES.items() if shape.fullmatch(cell)), "name") for cell in first]
    if "pid" not in columns or not {"uuid", "bus_id"} & set(columns):
        return []
    # `index, uuid, memory.used` has the same shapes as a process's row, but a GPU's number is no PID.
    if columns.count("pid") > 1 or int(first[columns.index("pid")][:10]) == 0:
        raise UsageError(f"without a header the columns cannot be told apart. Use `{QUERY}`")
    return [(columns, [_row(columns, cells) for cells in table])]


def _passes(rows: list[Row], key: str) -> list[list[Row]]:
    """A looping query prints its header once, so a new reading shows only in a row that repeats."""
    passes: list[dict[tuple[str, str], Row]] = [{}]
    for row in rows:
        if (row[key], row["pid"]) in passes[-1]:
            passes.append({})
        passes[-1][row[key], row["pid"]] = row
    return [list(each.values()) for each in passes]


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
