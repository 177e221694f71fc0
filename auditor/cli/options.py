"""Options that several commands share, and their checks."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

import typer

from auditor.model.errors import UsageError
from auditor.sources.files.kinds import is_source


def one_of(flag: str, choices: Iterable[str], help: str) -> typer.models.OptionInfo:
    """An option with a fixed set of values, checked before any work starts."""
    allowed = tuple(choices)

    def check(value: str | None) -> str | None:
        if value is not None and value not in allowed:
            raise UsageError(f"`{flag}` takes {', '.join(allowed[:-1])} or {allowed[-1]}, not `{value}`")
        return value

    make: Callable[..., typer.models.OptionInfo] = typer.Option
    return make(flag, metavar="|".join(allowed), callback=check, help=help)


def result_file(flag: str, help: str) -> typer.models.OptionInfo:
    """An option that names a file to write. `audit scan --html train.py` must not replace the script."""

    def check(path: Path | None) -> Path | None:
        if path is not None and is_source(path):
            raise UsageError(f"`{flag}` takes the name of a file to write, and `{path}` is the name of source code")
        return path

    make: Callable[..., typer.models.OptionInfo] = typer.Option
    return make(flag, metavar="FILE", readable=False, callback=check, help=help)


def split_commas(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]


PathsArgument = Annotated[
    list[Path] | None,
    typer.Argument(metavar="PATH", readable=False, help="Files and folders to report on. Default: the current folder."),
]
RootOption = Annotated[
    Path | None,
    typer.Option(
        "--root", metavar="DIR", help="The project's root. Default: the nearest folder with .git or pyproject.toml."
    ),
]
AssumeOption = Annotated[
    list[str] | None,
    typer.Option("--assume", metavar="PKG==VERSION", help="A framework version, in place of the project's pins."),
]
JobsOption = Annotated[
    int | None, typer.Option("--jobs", metavar="N", min=1, help="Worker processes. Default: one for each core.")
]
DiffOption = Annotated[
    str | None, typer.Option("--diff", metavar="REF", help="Report only what is new since the merge base with REF.")
]
NoCacheOption = Annotated[bool, typer.Option("--no-cache", help="Neither read nor write the cache.")]
