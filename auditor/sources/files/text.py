"""Source text as Python itself would decode and number it."""

import re
import tokenize
from pathlib import Path

from auditor.sources.files.decoding import decode
from auditor.sources.files.reading import Unreadable, read_bytes
from auditor.sources.python import notebooks

# Far above the default of `max_file_bytes`, which a project may raise.
_MOST_BYTES = 100_000_000
_DECLARED_WITHIN = 10_000
# `str.splitlines` also splits on form feeds and U+2028, which Python does not count as line ends.
_LINE_END = re.compile(r"\r\n|\r|\n")


def split_lines(text: str) -> list[str]:
    lines = _LINE_END.split(text)
    return lines if lines[-1] else lines[:-1]


def read_lines(path: Path) -> list[str]:
    """A file's lines for display: empty if it cannot be read, with undecodable bytes replaced."""
    if path.suffix == notebooks.SUFFIX:
        notebook = notebooks.read_notebook(path)
        return list(notebook.lines) if isinstance(notebook, notebooks.Notebook) else []
    data = read_bytes(path, _MOST_BYTES)
    if isinstance(data, Unreadable):
        return []
    try:
        declared, _ = tokenize.detect_encoding(iter(data[:_DECLARED_WITHIN].splitlines(keepends=True)).__next__)
        return split_lines(decode(data) if declared == "utf-8" else data.decode(declared, errors="replace"))
    except (SyntaxError, LookupError, UnicodeError):
        return split_lines(decode(data))
