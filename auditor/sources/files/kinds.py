"""What a file is to the scan, by its name."""

from fnmatch import fnmatch
from pathlib import Path
from typing import Literal

Kind = Literal["code", "shell", "config"]

_KINDS: dict[str, Kind] = {
    **dict.fromkeys((".py", ".ipynb"), "code"),
    **dict.fromkeys((".sh", ".bash", ".slurm", ".sbatch", ".job", ".slrm", ".sl", ".sb"), "shell"),
    **dict.fromkeys((".json", ".yaml", ".yml"), "config"),
}
DOCUMENT_SUFFIXES = frozenset({".md", ".markdown", ".mdx", ".rst"})
_MAKEFILES = ("Makefile", "makefile", "GNUmakefile", "*.mk")
_OF_A_PROJECT = ("*.toml", "*.lock", "Pipfile", "setup.cfg", "requirements*.txt", ".gitignore", ".env*", "*.env")


def is_document(path: Path) -> bool:
    return path.suffix.lower() in DOCUMENT_SUFFIXES


def kind_of(path: Path) -> Kind | None:
    return _KINDS.get(path.suffix)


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
