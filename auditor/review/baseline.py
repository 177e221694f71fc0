"""The baseline file: the findings that a project has accepted."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from auditor.model.errors import UsageError
from auditor.review.sightings import Sighting
from auditor.sources.files.decoding import decode
from auditor.sources.files.reading import Unreadable, read_bytes

DEFAULT_NAME = "audit-baseline.json"
VERSION = 1

_MAX_BYTES = 256 << 20


class _Header(msgspec.Struct):
    baseline: int


class _Document(_Header):
    findings: list[Sighting]


def read_baseline(path: Path) -> list[Sighting]:
    data = read_bytes(path, _MAX_BYTES)
    if isinstance(data, Unreadable):
        hint = "" if os.path.lexists(path) else "; `audit scan --write-baseline` makes one"
        raise UsageError(f"cannot read the baseline {path}: {data.reason}{hint}")
    try:
        text = decode(data, errors="strict")
        if "\n<<<<<<< " in text:
            raise UsageError(f"the baseline {path} has a merge conflict; keep the lines of both sides")
        version = msgspec.json.decode(text, type=_Header).baseline
        if version != VERSION:
            raise UsageError(f"the baseline {path} has format version {version}, and this release reads {VERSION}")
        entries = msgspec.json.decode(text, type=_Document).findings
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not a baseline: {error}") from None
    # A merge may repeat a line, which must not excuse a second finding.
    return list(dict.fromkeys(entries))


def render_baseline(entries: Iterable[Sighting]) -> str:
    """One sorted line for each finding, with no line number, date or total, so that branches seldom conflict."""
    lines = ",\n".join(f"    {json.dumps(msgspec.to_builtins(entry))}" for entry in sorted(entries))
    findings = f"[\n{lines}\n  ]" if lines else "[]"
    return f'{{\n  "baseline": {VERSION},\n  "findings": {findings}\n}}\n'
