"""File names as they pass between processes, each of which may decode them by another locale."""

from __future__ import annotations

import os


def portable(name: str | os.PathLike[str]) -> str:
    """The name's bytes, read as UTF-8. That is also how a report spells it."""
    try:
        return os.fsencode(name).decode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        # It was read from a file, and never came from the system.
        return os.fspath(name)


def native(name: str) -> str:
    """The name by which this process reaches the same bytes."""
    return os.fsdecode(name.encode("utf-8", "surrogateescape"))


def printable(text: str) -> str:
    """With a question mark for each byte that is not UTF-8, which an audit cannot hold."""
    return text.encode(errors="replace").decode()
