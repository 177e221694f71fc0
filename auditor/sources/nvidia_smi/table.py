"""Reads saved `nvidia-smi` output: the table of any driver generation, or CSV queries."""

import re
import sys
from pathlib import Path

from auditor.model.errors import UsageError
from auditor.model.gpu_recording import ComputeMode, GpuListing, GpuState, Holder, settle_empty_rows
from auditor.model.units import MIB
from auditor.sources.files.decoding import decode
from auditor.sources.files.reading import describe_os_error
from auditor.sources.nvidia_smi.omissions import last_of, mark_unread
from auditor.sources.nvidia_smi.queries import QUERY, is_row_of_a_query, parse_queries

LARGEST_FILE = 20 * MIB
LONGEST_LINE = 1000

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# GPU, then the MIG instances that drivers print from 450 on, PID, type, name and size. Early tables have no type.
_PROCESS = re.compile(
    r"(?P<gpu>\d{1,4}) (?:(?:N/A|\d+) (?:N/A|\d+) )?(?P<pid>\d{1,10}) (?:(?P<type>[CGMO](?:\+[CGM])*) )?"
    r"(?:(?P<name>.*) )?(?:(?P<size>\d{1,9}|\d{1,3},\d{3}) ?Mi?B|\[?N/A]?)"
)
# What is left of such a row when its frame or its end is lost, or when a log's prefix stands for the frame.
_PART_OF_A_PROCESS = re.compile(r"(?<![^ |])\d{1,4} (?:N/A N/A \d|(?:\d+ \d+ )?\d+ [CGMO](?:\+[CGM])*(?![^ |]))")
_ROW_START = re.compile(r"\d+ \d+(?: |$)|NVIDIA-SMI |Processes:|Compute processes:|No running")
_CARD = re.compile(r"(?P<gpu>\d{1,4}) (?P<name>.+?)(?: (?:On|Off|N/A|TCC|WDDM|MCDM))?")
_BUS_ID = re.compile(r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d")
_USAGE = re.compile(r"(\d{1,9})Mi?B / (\d{1,9})Mi?B")
_REFUSAL = re.compile(r"(\d{1,4}) (Not Supported|Insufficient Permissions?)")
_FAILURES = ("NVIDIA-SMI has failed", "Failed to initialize NVML", "No devices were found")
_MODES: dict[str, ComputeMode] = {"Default": "default", "E. Process": "exclusive", "Prohibited": "prohibited"}


def read_listing(path: Path) -> GpuListing:
    """`-` is standard input. A pipe is fine too, as in `--from <(ssh host nvidia-smi)`."""
    name = "standard input" if path == Path("-") else str(path)
    try:
        if path == Path("-"):
            data = sys.stdin.buffer.read(LARGEST_FILE + 1) if sys.stdin else b""
        else:
            with path.open("rb") as file:
                data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"cannot read {name}: {describe_os_error(error)}") from error
    if len(data) > LARGEST_FILE:
        raise UsageError(f"cannot read {name}: it is larger than {LARGEST_FILE // MIB} MiB")
    try:
        return parse_listing(decode(data))
    except UsageError as error:
        raise UsageError(f"cannot use {name}: {error}") from error


def parse_listing(text: str) -> GpuListing:
    """Of several readings, as `nvidia-smi -l` writes, the last."""
    # Web pages and chat windows change the spacing of pasted text.
    lines = [" ".join(_COLOUR.sub("", line[:LONGEST_LINE]).replace("│", "|").split()) for line in text.splitlines()]
    listing = _parse_tables(lines)
    if listing is None:
        listing = parse_queries(lines)
    elif queried := [line for line in lines if is_row_of_a_query(line)]:
        listed = {str(holder.pid) for gpu in listing.gpus for holder in gpu.holders}
        mark_unread(listing.gpus, [line for line in queried if listed.isdisjoint(re.split(r"\W+", line))])
    if listing is None:
        if not text.strip():
            raise UsageError("it is empty")
        if failure := next((line for line in lines if line.startswith(_FAILURES)), None):
            raise UsageError(f"nvidia-smi itself failed: {failure}")
        raise UsageError(f"it holds no GPU table. Save the output of `nvidia-smi`, or of `{QUERY}`")
    rows = sum(len(gpu.holders) for gpu in listing.gpus)
    listing.gpus = settle_empty_rows(listing.gpus)
    if empty := rows - sum(len(gpu.holders) for gpu in listing.gpus):
        listing.notes.append(f"Rows of 0 MiB hold no context, so {empty:,} of the {rows:,} are not shown.")
    return listing


def _parse_tables(lines: list[str]) -> GpuListing | None:
    tables = [_Table()]
    for line in lines:
        if "+--" in line:
            tables[-1].end_section()
        if row := _row_in(line):
            if tables[-1].ends_before(row):
                tables.append(_Table())
            tables[-1].add(row)
    readings = [gpus for table in tables if (gpus := table.gpus())]
    unread = [row for table in tables for row in table.unread]
    if not readings and unread:
        raise UsageError(f"the row `{unread[0]}` was not understood, and no other names a GPU")
    if not readings:
        return None
    listing = last_of(readings)
    mark_unread(listing.gpus, unread)
    return listing


def _row_in(line: str) -> str:
    """Without its frame and what precedes that: a quotation mark, or a log's prefix, which may have bars of its own."""
    if process := _PART_OF_A_PROCESS.search(line):
        # A bar after it is the frame, or a part of the process's name.
        return line[process.start() :].strip("| ")
    cells = [cell.strip() for cell in line.strip("| ").split("|")]
    if "|" not in line:
        return line if _PROCESS.fullmatch(line) and line.endswith("MiB") else ""
    if len(cells) > 2 and (_BUS_ID.match(cells[-2]) or _USAGE.search(cells[-2])) and not _USAGE.search(cells[-3]):
        return " | ".join(cells[-3:])
    return " | ".join(cells[next((place for place, cell in enumerate(cells) if _ROW_START.match(cell)), -1) :])


class _Table:
    """One run of `nvidia-smi`, or the part of it that someone pasted."""

    def __init__(self) -> None:
        self._gpus: dict[int, GpuState] = {}
        self._awaits_usage: GpuState | None = None
        self._lists_processes = False
        self._is_among_processes = False
        # The rows that are, or may be, those of processes.
        self.unread: list[str] = []

    def end_section(self) -> None:
        self._is_among_processes = False

    def ends_before(self, row: str) -> bool:
        return row.startswith("NVIDIA-SMI ") or (self._lists_processes and _is_process_title(row))

    def add(self, row: str) -> None:
        cells = [cell.strip() for cell in row.split("|")]
        if process := _PROCESS.fullmatch(row):
            self._lists_processes = self._is_among_processes = True
            size = int(process["size"].replace(",", "")) * MIB if process["size"] else None
            holder = Holder(int(process["pid"]), size, process["name"] or "", computes=process["type"] != "G")
            self._gpu(process["gpu"]).holders.append(holder)
        elif refusal := _REFUSAL.fullmatch(row):
            self._gpu(refusal[1]).unreadable = f'nvidia-smi says "{refusal[2]}"'
        elif _is_process_title(row) or row.startswith("No running"):
            self._lists_processes = self._is_among_processes = True
        elif _PART_OF_A_PROCESS.match(row) or (self._is_among_processes and re.search(r"\d|MiB", row)):
            self.unread.append(row)
        elif len(cells) == 3 and not self._lists_processes:
            self._add_card_row(*cells)
        elif len(cells) == 1 and re.fullmatch(r"\d+ \d+ .*", row) and (self._lists_processes or row.endswith("B")):
            self.unread.append(row)

    def gpus(self) -> list[GpuState]:
        reason = None if self._lists_processes else "the table ends before its list of processes"
        for gpu in self._gpus.values():
            gpu.unreadable = gpu.unreadable or reason
        return [self._gpus[index] for index in sorted(self._gpus)]

    def _add_card_row(self, left: str, middle: str, right: str) -> None:
        card, bus_id, usage = _CARD.fullmatch(left), _BUS_ID.match(middle), _USAGE.search(middle)
        if card and bus_id:
            self._awaits_usage = gpu = self._gpu(card["gpu"])
            gpu.name, gpu.bus_id = card["name"], bus_id[0]
        elif usage and self._awaits_usage:
            gpu, self._awaits_usage = self._awaits_usage, None
            gpu.used_bytes, gpu.total_bytes = int(usage[1]) * MIB, int(usage[2]) * MIB
            gpu.compute_mode = next((mode for label, mode in _MODES.items() if right.endswith(label)), None)

    def _gpu(self, index: str) -> GpuState:
        return self._gpus.setdefault(int(index), GpuState(index=int(index)))


def _is_process_title(row: str) -> bool:
    return row.startswith(("Processes:", "Compute processes:"))
