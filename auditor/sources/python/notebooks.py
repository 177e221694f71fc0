"""A Jupyter notebook as one Python text.

Each line of code gets the number that it has in the `.ipynb` file, so diffs and code hosts agree with the scan. Only a
notebook that is not saved with one line of code to a line of JSON has higher numbers than its file.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from auditor.model.audit import Cell
from auditor.sources.files.decoding import decode
from auditor.sources.files.reading import Unreadable, read_bytes
from auditor.sources.python.magics import as_python, script_written_by

SUFFIX = ".ipynb"
# Most of a notebook is its output. The limit of the settings applies to the code alone.
_MOST_BYTES = 200_000_000
_MOST_VALUES = 10_000_000
_MOST_LINES = 2_000_000
MOST_CELLS = 5_000
_KEY = re.compile(r'"source"\s*:\s*(\[\s*)?')


@dataclass(frozen=True)
class Notebook:
    cells: tuple[Cell, ...]
    # As the user wrote them, and empty between the cells.
    lines: tuple[str, ...]

    def text_of(self, cell: Cell) -> tuple[str, ...]:
        return self.lines[cell.first_line - 1 : cell.last_line]

    def python(self, cells: tuple[Cell, ...]) -> bytes:
        """These cells, with their magics made Python."""
        lines = [""] * len(self.lines)
        for cell in cells:
            lines[cell.first_line - 1 : cell.last_line] = as_python(self.text_of(cell))
        return _encoded(lines)

    def alone(self, cell: Cell) -> bytes:
        """Without the blank lines that would put it in its place."""
        return _encoded(as_python(self.text_of(cell)))

    def scripts_written(self) -> Iterator[tuple[Cell, str]]:
        return ((cell, name) for cell in self.cells if (name := script_written_by(self.text_of(cell))))


def _encoded(lines: list[str]) -> bytes:
    # The mark says that the text is UTF-8, whatever a comment in it declares.
    return "\n".join(lines).encode("utf-8-sig", errors="replace")


def read_notebook(path: Path) -> Notebook | Unreadable:
    data = read_bytes(path, _MOST_BYTES)
    return data if isinstance(data, Unreadable) else _parse(data)


@lru_cache(maxsize=2)
def _parse(data: bytes) -> Notebook | Unreadable:
    if sum(map(data.count, (b",", b"[", b"{"))) > _MOST_VALUES:
        return Unreadable(f"too large: more than {_MOST_VALUES:,} values; clear its outputs")
    if max(map(data.count, (b"\n", b"\r", b"\\n", b"\\r"))) > _MOST_LINES:
        return Unreadable(f"too large: more than {_MOST_LINES:,} lines; clear its outputs")
    try:
        text = decode(data, "utf-8-sig", "strict")
        document = json.loads(text)
    except json.JSONDecodeError as error:
        return Unreadable(f"not a notebook: its JSON is broken at line {error.lineno}, column {error.colno}")
    except (ValueError, RecursionError):
        return Unreadable("not a notebook: it is not JSON in UTF-8")
    try:
        metadata = document.get("metadata", {})
        language = metadata.get("kernelspec", {}).get("language") or metadata.get("language_info", {}).get("name")
        if language and not language.lower().startswith("python"):
            return Unreadable(f"a notebook in {language}, not Python")
        if len(document["cells"]) > MOST_CELLS:
            return Unreadable(f"too large: more than {MOST_CELLS:,} cells")
        return _laid_out(document["cells"], text)
    except (AttributeError, KeyError, TypeError):
        return Unreadable("not a notebook of format 4: its cells cannot be found")


def _laid_out(cells: list[dict[str, Any]], text: str) -> Notebook:
    lines: list[str] = []
    found = []
    offset, line, keys = 0, 1, _KEY.finditer(text)
    for number, cell in enumerate(cells, 1):
        start = (_start_of(cell["source"], text, keys) if "source" in cell else None) or offset
        offset, line = start, line + text.count("\n", offset, start)
        # JSON can spell a lone surrogate and any line end.
        source = decode("".join(cell.get("source", "")).encode(errors="replace"), "utf-8")
        if cell["cell_type"] == "code" and source.strip():
            lines += [""] * (line - 1 - len(lines))
            first = len(lines) + 1
            lines += source.removesuffix("\n").split("\n")
            found.append(Cell(number, first, len(lines)))
    return Notebook(tuple(found), tuple(lines))


def _start_of(source: object, text: str, keys: Iterator[re.Match[str]]) -> int | None:
    """An output or the metadata may have a key of the same name, so the value is compared too."""
    for key in keys:
        try:
            if json.JSONDecoder().raw_decode(text, key.start(1) if key[1] else key.end())[0] == source:
                return key.end()
        except ValueError:
            continue
    return None
