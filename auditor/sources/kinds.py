"""What a file is to the scan, by its name."""

from pathlib import Path
from typing import Literal

Kind = Literal["code", "shell", "config"]

_KINDS: dict[str, Kind] = {
    **dict.fromkeys((".py", ".ipynb"), "code"),
    **dict.fromkeys((".sh", ".bash", ".slurm", ".sbatch", ".job", ".slrm", ".sl", ".sb"), "shell"),
    **dict.fromkeys((".json", ".yaml", ".yml"), "config"),
}


def kind_of(path: Path) -> Kind | None:
    return _KINDS.get(path.suffix)
