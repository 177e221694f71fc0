"""Decides which file a command means. The folder that it is run from is seldom written down."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from auditor.model.launch import Argument, Launch, Options
from auditor.sources.files.kinds import is_document
from auditor.sources.files.reading import absolute, folders_apart, is_file, is_folder, read_text, relative_name
from auditor.sources.launch.bash.text import START
from auditor.sources.launch.launchers import with_config
from auditor.sources.launch.words import UNKNOWN
from auditor.sources.project import Project
from auditor.sources.python.console_scripts import console_scripts

_PLACEHOLDER = re.compile(rf"{UNKNOWN}|(?i:script|^(?:your|my|path_to|xxx|example\b|name)).*\.py$")


class ScriptFinder:
    def __init__(self, project: Project, scripts: Iterable[Path]) -> None:
        self._root = project.root
        self._project = project
        self._scripts = list(scripts)

    @cached_property
    def _by_name(self) -> defaultdict[str, list[Path]]:
        by_name: defaultdict[str, list[Path]] = defaultdict(list)
        listed = [file for file in self._project.all_files() if file.name.endswith(".py")]
        for file in dict.fromkeys([*listed, *self._scripts]):
            by_name[file.name].append(file)
        return by_name

    @cached_property
    def _python_folders(self) -> set[Path]:
        return {file.parent for files in self._by_name.values() for file in files}

    def place(self, launch: Launch, file: Path, changes: list[str]) -> tuple[Path | None, Launch]:
        """The script, and the launch with its paths settled. `changes` are those of folder that prose asks for."""
        script, start, folder = self._find(launch, file, changes)

        def settled(word: Argument) -> Argument:
            text = word.text.replace(START, start.as_posix() if start else UNKNOWN)
            before, root, inside = text.partition(self._root.as_posix())
            if root and inside[:1] in ("", "/") and before[-1:] in ("", "="):
                text = before + relative_name(Path(root + inside), folder or self._root)
            return word if text == word.text else replace(word, text=text)

        def each_settled(options: Options) -> Options:
            return tuple((name, settled(word)) for name, word in options)

        placed = replace(
            launch,
            script=relative_name(script, self._root) if script else launch.script.replace(START, "."),
            folder=relative_name(folder, self._root) if folder else None,
            arguments=tuple(map(settled, launch.arguments)),
            made_folders=tuple(map(settled, launch.made_folders)),
            options=each_settled(launch.options),
            environment=each_settled(launch.environment),
            origin=relative_name(file, self._root),
        )
        return script, with_config(placed, self._root)

    def folder_shown(self, launch: Launch, file: Path) -> Path | None:
        """The folder whose scripts a document's command stands for, if its script is a placeholder."""
        folder, _, name = launch.script.rpartition("/")
        if launch.module or not _PLACEHOLDER.search(name) or self._by_name[name]:
            return None
        if folder.strip(".") and UNKNOWN not in folder:
            candidates = (absolute(start / folder) for start in self._starting_folders(file, []))
            if named := next((found for found in candidates if is_folder(found) and found != self._root), None):
                return named
        # The project's first page speaks of its users' scripts.
        return file.parent if file.stem.lower() == "readme" and file.parent != self._root else None

    def _find(self, launch: Launch, file: Path, changes: list[str]) -> tuple[Path | None, Path | None, Path | None]:
        """The script, the folder that `file` is started in, and the one that the command runs in."""
        if launch.command:
            return self._find_command(launch, file, changes)
        _, unknown, known = launch.script.rpartition(UNKNOWN)
        written = PurePosixPath(known.partition("/")[2] if unknown else known)
        if not written.name or written.suffix != ".py":
            return None, None, None
        inside = launch.folder or START
        is_lost = UNKNOWN in inside or not (START in inside or Path(inside).is_relative_to(self._root))
        for path in (written, written.with_suffix("") / "__main__.py") if launch.module else (written,):
            for start in self._starting_folders(file, changes):
                folder = start if is_lost else absolute(Path(inside.replace(START, os.fspath(start))))
                script = absolute(folder / str(path).replace(START, os.fspath(start)))
                if is_file(script):
                    # An absolute path is found from anywhere.
                    is_shown = not path.is_absolute() or not (is_lost or START in inside)
                    return script, start, folder if is_shown else None
            tail = PurePosixPath(str(path).replace(START, "."))
            if nearest := self._nearest(tail, file):
                above = None if unknown else self._folder_above(nearest, tail)
                # Such a package is installed, and its modules are run from the project's own folder.
                return nearest, None, above.parent if launch.module and above and above.name == "src" else above
        return None, None, None

    def _find_command(self, launch: Launch, file: Path, changes: list[str]) -> tuple[Path, Path, Path | None]:
        """It runs from anywhere, so only the files that it is given show the folder."""
        script, inside = console_scripts(self._root)[launch.command or ""].file, launch.folder or START
        if UNKNOWN in inside:
            return script, self._root, None
        given = [word.text.rpartition("=")[2] for word in launch.arguments if not word.text.startswith(("/", START))]
        for start in (*self._starting_folders(file, changes), self._root):
            folder = absolute(Path(inside.replace(START, os.fspath(start))))
            if any(is_file(folder / name) for name in given):
                break
        return script, start, folder if is_folder(folder) else None

    def _starting_folders(self, file: Path, changes: list[str]) -> Iterator[Path]:
        around = [file.parent, *(folder for folder in file.parent.parents if folder.is_relative_to(self._root))]
        if changes:
            yield from (absolute(folder.joinpath(*changes)) for folder in around)
            yield from (absolute(folder / changes[-1]) for folder in around)
        yield from around

    def _folder_above(self, script: Path, written: PurePosixPath) -> Path | None:
        count = len(written.parts)
        return script.parents[count - 1] if script.parts[-count:] == written.parts and not written.root else None

    def _nearest(self, path: PurePosixPath, file: Path) -> Path | None:
        """The one nearest file whose path ends as `path` does. A tie is no answer."""
        if path.name == file.name:
            return file
        parts = tuple(part for part in path.parts if part not in ("/", ".."))
        candidates = [found for found in self._by_name[path.name] if self._ends_alike(found, parts)]
        # A folder with scripts of its own does not speak of a neighbour's `main.py`.
        if len(parts) == 1 and len(candidates) > 1 and file.parent in self._python_folders:
            candidates = [found for found in candidates if found.is_relative_to(file.parent)]
        if len(parts) == 1 and is_document(file):
            candidates = [found for found in candidates if not self._is_foreign_to(found, file)]
        # A document may still show the path from before its folder was moved.
        if not candidates and len(parts) > 1 and parts[-2] == file.parent.name:
            candidates = [found for found in self._by_name[path.name] if found.parent == file.parent]
        distances = [folders_apart(file.parent, found.parent) for found in candidates]
        if distances and distances.count(min(distances)) == 1:
            return candidates[distances.index(min(distances))]
        return None

    def _is_foreign_to(self, script: Path, document: Path) -> bool:
        """Deep in another part of the project, in a folder that the document never names."""
        its, own = (path.parent.parts[len(self._root.parts) :] for path in (script, document))
        return len(its) > 1 and bool(own) and its[0] != own[0] and its[-1] not in read_text(document)

    def _ends_alike(self, candidate: Path, parts: tuple[str, ...]) -> bool:
        if candidate.parts[-len(parts) :] == parts:
            return True
        # `/workspace/repo/tools/train.py` is where a cluster has the project. A shared name alone proves too little.
        inside = candidate.parts[len(self._root.parts) :]
        if parts[-len(inside) :] != inside:
            return False
        return len(inside) > 1 or parts[-2] == self._root.name or parts[-3:-1] == ("path", "to")
