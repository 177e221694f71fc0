"""Source text as Python itself would decode and number it."""

import io
import re
import tokenize
from pathlib import Path

from auditor.sources import notebooks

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
    try:
        data = path.read_bytes() if path.is_file() else b""
    except OSError:
        return []
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return split_lines(data.decode(encoding, errors="replace"))
    except (SyntaxError, LookupError):
        return split_lines(data.decode(errors="replace"))
