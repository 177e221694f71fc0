"""A project's settings: `audit.toml`, or `[tool.audit]` in `pyproject.toml`."""

import difflib
import os
import re
from pathlib import Path
from typing import Any, Literal, get_args

from msgspec import Struct

from auditor.model.errors import UsageError
from auditor.sources.files.decoding import decode
from auditor.sources.files.reading import DEFAULT_MAX_FILE_BYTES, Unreadable, read_bytes
from auditor.sources.files.toml import parse_toml

FailOn = Literal["error", "warning", "note", "never"]

_FUNCTION_LISTS = ("rank_guards", "device_selectors")
_DOTTED_NAME = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")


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
    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table")
    values: dict[str, Any] = {}
    for key, value in table.items():
        # Most tools spell their keys with hyphens, as our own flags do.
        name = key.replace("-", "_")
        if name not in Settings.__struct_fields__:
            raise UsageError(f"unknown setting `{key}` in {where}; {_known_settings(name)}")
        if name in values:
            raise UsageError(f"`{name}` is set twice in {where}")
        if expected := _unmet_expectation(name, value):
            raise UsageError(f"`{key}` in {where} must be {expected}, not {value!r}")
        values[name] = tuple(value) if isinstance(value, list) else value
    return Settings(**values)


def _known_settings(misspelt: str) -> str:
    if close := difflib.get_close_matches(misspelt, Settings.__struct_fields__, n=1):
        return f"did you mean `{close[0]}`?"
    return f"the settings are {', '.join(Settings.__struct_fields__)}"


def _unmet_expectation(name: str, value: object) -> str | None:
    if name == "fail_on":
        return None if value in get_args(FailOn) else f"one of {', '.join(get_args(FailOn))}"
    if name == "baseline":
        return None if isinstance(value, str) and value and "\0" not in value else "the name of a file"
    if name == "max_file_bytes":
        return None if type(value) is int and value > 0 else "a positive whole number"
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        return "a list of strings"
    if name in _FUNCTION_LISTS and not all(map(_DOTTED_NAME.fullmatch, value)):
        return "a list of function names such as 'is_main' or 'utils.is_main'"
    return None
