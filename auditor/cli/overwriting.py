"""Keeps a result from replacing one of a project's inputs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from auditor.model.errors import UsageError
from auditor.report.recognition import is_a_report
from auditor.sources.files import read_log
from auditor.sources.files.kinds import is_config_or_document, is_project_file, is_source

_RESULTS = ("output", "html")
_INPUTS = ("paths", "script", "saved", "baseline")

_consulted: ContextVar[read_log.Answers | None] = ContextVar("consulted", default=None)


class CarefulCommand(TyperCommand):
    """Checks the files that it is to write before any work starts, and notes those that the work reads."""

    def invoke(self, ctx: Any) -> Any:
        values = [ctx.params.get(name) for name in _INPUTS]
        named = [one for value in values for one in (value if isinstance(value, list | tuple) else [value]) if one]
        for name in filter(ctx.params.get, _RESULTS):
            path = Path(ctx.params[name])
            if other := next((one for one in named if _is_same(path, one)), None):
                raise UsageError(f"`--{name}` would replace {other}, which this command reads")
            if reason := why_not_to_replace(path):
                raise UsageError(f"`--{name}` would replace {path}: {reason}")
        with _noting_reads():
            return super().invoke(ctx)


def why_not_to_replace(path: Path) -> str | None:
    """By its names, by its content, and by what this command has read so far. An earlier report may be replaced."""
    names = (path, Path(os.path.realpath(path)))
    if any(map(is_source, names)):
        return "that is the name of source code"
    if not os.path.isfile(path) or is_a_report(path):  # noqa: PTH113 (pathlib raises on a name that is too long)
        return None
    start = b""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(2)
    is_empty = path.stat().st_size == 0
    read = (question[1] for question in _consulted.get() or () if question[0] == "content")
    if (
        any(map(is_project_file, names))
        or start == b"#!"
        or (not is_empty and (any(map(is_config_or_document, names)) or any(_is_same(path, one) for one in read)))
    ):
        return "the auditor reads such a file as a project's input, and it is not an earlier report"
    return None


@contextmanager
def _noting_reads() -> Iterator[None]:
    with read_log.recording() as answers:
        token = _consulted.set(answers)
        try:
            yield
        finally:
            _consulted.reset(token)


def _is_same(path: Path, other: Path | str) -> bool:
    """A terminal may well be read and written."""
    with suppress(OSError, ValueError):
        if path.exists():
            return path.is_file() and path.samefile(other)
        return os.path.realpath(path) == os.path.realpath(other)
    return False
