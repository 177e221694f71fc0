"""A project's settings: `audit.toml`, or `[tool.audit]` in `pyproject.toml`."""

import os
import re
from pathlib import Path
from typing import Any, Literal, get_args

from msgspec import Struct

from auditor.model.errors import UsageError
from auditor.sources.files.decoding import decode
from auditor.sources.files.reading import DEFAULT_MAX_FILE_BYTES, Unreadable, read_bytes
from auditor.sources.files.toml import parse_toml
from auditor.sources.settings.jobs import NamedJob, named_job
from auditor.sources.settings.tables import COUNT, STAND_INS, STRINGS, Expected, checked, one_of, text

FailOn = Literal["error", "warning", "note", "never"]

_DOTTED_NAME = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")
_FUNCTIONS = Expected(
    "a list of function names such as 'is_main' or 'utils.is_main'",
    lambda value: STRINGS.holds(value) and all(map(_DOTTED_NAME.fullmatch, value)),
)
_EXPECTED = {
    **dict.fromkeys(("select", "ignore", "exclude", "assume"), STRINGS),
    **dict.fromkeys(("rank_guards", "device_selectors"), _FUNCTIONS),
    "fail_on": one_of(get_args(FailOn)),
    "max_file_bytes": COUNT,
    "baseline": text("the name of a file"),
    **STAND_INS,
    "jobs": Expected("a table with one table for each job", lambda value: isinstance(value, dict)),
}


class Settings(Struct, frozen=True, kw_only=True):
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    # Patterns in the syntax of .gitignore, relative to the root.
    exclude: tuple[str, ...] = ()
    assume: tuple[str, ...] = ()
    # The user's own functions, by bare or dotted name.
    rank_guards: tuple[str, ...] = ()
    device_selectors: tuple[str, ...] = ()
    fail_on: FailOn = "warning"
    max_file_bytes: int = DEFAULT_MAX_FILE_BYTES
    # Relative to the root.
    baseline: str | None = None
    stand_ins: bool | None = None
    sample: str | None = None
    jobs: tuple[NamedJob, ...] = ()


def load_settings(root: Path) -> Settings:
    """The settings of the project at `root`. Where both files exist, only `audit.toml` is read."""
    if os.path.lexists(own := root / "audit.toml"):
        document = _read_toml(own)
        # A table that was moved here from pyproject.toml may keep its header.
        table = _audit_table(document) if len(document) == 1 else None
        return _checked(document if table is None else table, str(own))
    if os.path.lexists(shared := root / "pyproject.toml"):
        table = _audit_table(_read_toml(shared))
        return _checked({} if table is None else table, f"[tool.audit] of {shared}")
    return Settings()


def _read_toml(path: Path) -> dict[str, Any]:
    data = read_bytes(path)
    if isinstance(data, Unreadable):
        raise UsageError(f"cannot read the settings in {path}: {data.reason}")
    try:
        return parse_toml(decode(data, errors="strict"))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not valid TOML: it is not UTF-8 text") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def _audit_table(document: dict[str, Any]) -> object:
    tools = document.get("tool")
    return tools.get("audit") if isinstance(tools, dict) else None


def _checked(table: object, where: str) -> Settings:
    values = checked(table, _EXPECTED, where)
    jobs = tuple(named_job(name, job, where) for name, job in values.pop("jobs", {}).items())
    return Settings(**values, jobs=jobs)
