"""A file's lines, as findings number them."""

from importlib.util import decode_source
from pathlib import Path

from auditor.sources.files.decoding import decode
from auditor.sources.files.reading import Unreadable, read_bytes
from auditor.sources.python import notebooks

# Far above the default of `max_file_bytes`, which a project may raise.
_MOST_BYTES = 100_000_000


def read_lines(path: Path) -> list[str]:
    """Empty if it cannot be read."""
    if path.suffix == notebooks.SUFFIX:
        notebook = notebooks.read_notebook(path)
        return list(notebook.lines) if isinstance(notebook, notebooks.Notebook) else []
    data = read_bytes(path, _MOST_BYTES)
    if isinstance(data, Unreadable):
        return []
    try:
        text = decode_source(data) if path.suffix == ".py" else decode(data)
    except (SyntaxError, LookupError, UnicodeError):
        return []
    # `str.splitlines` also splits on form feeds and U+2028, which Python does not count as line ends.
    return text.removesuffix("\n").split("\n") if text else []
