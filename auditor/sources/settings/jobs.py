"""The jobs that a project names: `[tool.audit.jobs.NAME]`."""

import re
from contextlib import suppress
from pathlib import PurePosixPath

from msgspec import Struct

from auditor.frameworks.cards import CARDS, find_card
from auditor.model.errors import UsageError
from auditor.model.units import parse_size
from auditor.sources.settings.tables import COUNT, STAND_INS, STRINGS, SWITCH, Expected, checked, one_of, text

# It has no dot or slash, so the name of a script is never taken for one.
JOB_NAME = re.compile(r"\w[\w-]*")


class NamedJob(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """None leaves an option to the project's settings, or to its default."""

    name: str
    # Relative to the root. The job starts there, and its script and command are read from there.
    folder: str = "."
    script: str | None = None
    command: str | None = None
    args: tuple[str, ...] | None = None
    devices: int | None = None
    nodes: int | None = None
    steps: int | None = None
    backend: str | None = None
    gpu: str | None = None
    timeout: float | None = None
    max_ram: str | None = None
    whole_epochs: bool | None = None
    resume: bool | None = None
    resume_args: str | None = None
    stand_ins: bool | None = None
    sample: str | None = None


def _is_below(value: object) -> bool:
    if not isinstance(value, str) or "\0" in value:
        return False
    return not value.startswith("/") and ".." not in PurePosixPath(value).parts


def _is_card(value: object) -> bool:
    with suppress(UsageError):
        return isinstance(value, str) and bool(find_card(value))
    return False


_EXPECTED = {
    "script": text("the name of a file"),
    "command": text("a command line, as one string"),
    "args": STRINGS,
    "folder": Expected("a folder inside the root, relative to it", _is_below),
    "devices": COUNT,
    "nodes": COUNT,
    "steps": COUNT,
    "backend": one_of(("auto", "nvml", "virtual", "cpu")),
    "gpu": Expected(f"a size such as '40GiB' or one of {', '.join(CARDS)}", _is_card),
    "timeout": Expected("a positive number of seconds", lambda value: type(value) in (int, float) and value > 0),
    "max_ram": Expected("a size with a unit, such as '8GiB'", lambda size: isinstance(size, str) and parse_size(size)),
    "whole_epochs": SWITCH,
    "resume": SWITCH,
    "resume_args": text("arguments, as one string"),
    **STAND_INS,
}


def named_job(name: str, table: object, settings: str) -> NamedJob:
    """`settings` says where the table is."""
    if not JOB_NAME.fullmatch(name):
        raise UsageError(f"a job's name in {settings} must be letters, digits, `_` and `-`, not {name!r}")
    where = f"the job `{name}` in {settings}"
    job = NamedJob(name=name, **checked(table, _EXPECTED, where))
    if job.script is None and job.command is None:
        raise UsageError(f"{where} needs a `script` or a `command`")
    if job.gpu and job.backend in ("nvml", "cpu"):
        raise UsageError(f"`gpu` in {where} names a virtual card, and the backend `{job.backend}` has none")
    return job
