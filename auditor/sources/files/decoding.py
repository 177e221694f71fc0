"""Text in the forms that editors and shells save it in."""

import json
from pathlib import Path

from auditor.sources.files.reading import exists, is_folder, unify_line_ends


def encoding_of(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark. PowerShell's `>` writes UTF-16."""
    return json.detect_encoding(data)


def decode(data: bytes) -> str:
    """With every line end made a newline, and what cannot be decoded replaced."""
    return unify_line_ends(data.decode(encoding_of(data), errors="replace"))


def as_utf8(data: bytes) -> bytes:
    """For a parser that takes bytes and no byte order mark. Raises `UnicodeDecodeError`."""
    encoding = encoding_of(data)
    return data if encoding == "utf-8" else data.decode(encoding).encode()


def is_there(path: Path) -> bool:
    """Whether a name stands for something to read. A pipe or a broken link does, so that reading it says why not."""
    return exists(path) and not is_folder(path)
