"""Which files the auditor reads as a project's input, by their names."""

from fnmatch import fnmatch
from pathlib import Path

from auditor.sources.files.kinds import is_document, kind_of

_MAKEFILES = ("Makefile", "makefile", "GNUmakefile", "*.mk")
_OF_A_PROJECT = ("*.toml", "*.lock", "Pipfile", "setup.cfg", "requirements*.txt", ".gitignore", ".env*", "*.env")


def is_source(path: Path) -> bool:
    return path.suffix.lower() == ".pyi" or kind_of(Path(path.name.lower())) in ("code", "shell")


def is_makefile(path: Path) -> bool:
    return any(fnmatch(path.name, pattern) for pattern in _MAKEFILES)


def is_project_file(path: Path) -> bool:
    """Settings, pins, Makefiles and git's own files."""
    return ".git" in path.parts or is_makefile(path) or any(fnmatch(path.name, pattern) for pattern in _OF_A_PROJECT)


def is_config_or_document(path: Path) -> bool:
    """A report may have such a name too."""
    return kind_of(Path(path.name.lower())) == "config" or path.suffix == ".hjson" or is_document(path)
