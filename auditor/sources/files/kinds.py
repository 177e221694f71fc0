"""What a file is to the scan, by its name."""

from pathlib import Path
from typing import Literal

Kind = Literal["code", "shell", "config"]

_KINDS: dict[str, Kind] = {
    **dict.fromkeys((".py", ".ipynb"), "code"),
    **dict.fromkeys((".sh", ".bash", ".slurm", ".sbatch", ".job", ".slrm", ".sl", ".sb"), "shell"),
    **dict.fromkeys((".json", ".yaml", ".yml"), "config"),
}
DOCUMENT_SUFFIXES = frozenset({".md", ".markdown", ".mdx", ".rst"})


def is_document(path: Path) -> bool:
    return path.suffix.lower() in DOCUMENT_SUFFIXES


def kind_of(path: Path) -> Kind | None:
    return _KINDS.get(path.suffix)
