"""Leads from a module's name to its file, and from a file to the folder that it is imported from."""

from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from auditor.sources.files.reading import is_file, names_in

# Where the packages of a project that is not installed may lie.
_LAYOUTS = (".", "src", "python", "lib")


def module_file(module: str, folders: Iterable[Path], of_package: str = "__main__.py") -> Path | None:
    """The file of a dotted name, in the first of these folders that has it."""
    paths = (folder.joinpath(layout, *module.split(".")) for folder in folders for layout in _LAYOUTS)
    return next((file for path in paths for file in (path / of_package, Path(f"{path}.py")) if is_file(file)), None)


def import_folder(module: str, file: Path) -> Path:
    """The folder from which this name leads to this file."""
    is_package = file.name in ("__init__.py", "__main__.py") and not module.endswith(file.stem)
    return file.parents[min(module.count(".") + is_package, len(file.parents) - 1)]


def top_package(file: Path) -> Path | None:
    """The folder of the outermost package that holds the file."""
    return next(reversed(list(takewhile(lambda folder: "__init__.py" in names_in(folder), file.parents))), None)
