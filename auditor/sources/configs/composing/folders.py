"""Where Hydra finds its configs: in folders of the project, and then among those that Python has stored."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from auditor.sources.configs import Node
from auditor.sources.configs.composing.hydra import Document, package_header
from auditor.sources.files.reading import absolute, is_there, read_text


@dataclass
class ConfigFolders:
    # Nothing outside it is read.
    root: Path
    folders: Sequence[Path]
    # The project's YAML files.
    files: Sequence[str]
    stored: Mapping[str, Document]
    read: Callable[[Path], Node | None]
    _documents: dict[str, Document | None] = field(default_factory=dict)

    def load(self, path: str) -> Document | None:
        if path not in self._documents:
            file = next(filter(is_there, self._inside(f"{path}.yaml")), None)
            content = self.read(file) if file else None
            found = Document(content, package_header(read_text(file))) if file and content else None
            self._documents[path] = found or self.stored.get(path)
        return self._documents[path]

    def options(self, group: str) -> list[str]:
        """Those in folders below the group too, as in `experiment=vision/small`."""
        prefixes = [f"{folder}{os.sep}" for folder in self._inside(group)]
        files = [Path(file.removeprefix(start)) for start in prefixes for file in self.files if file.startswith(start)]
        stored = [path.removeprefix(f"{group}/") for path in self.stored if path.startswith(f"{group}/")]
        names = {*(file.with_suffix("").as_posix() for file in files), *stored}
        return sorted(names, key=lambda name: (name.count("/"), name))

    def _inside(self, name: str) -> list[Path]:
        paths = [] if "\0" in name else [absolute(folder / name) for folder in self.folders]
        return [path for path in paths if path.is_relative_to(self.root)]
