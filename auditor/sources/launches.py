"""Finds the commands in a project that start its scripts under a multi-process launcher."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from auditor.model.finding import Location
from auditor.model.job import Launch
from auditor.sources.files import absolute, folders_apart, is_file, read_text
from auditor.sources.launch_commands import Command, commands_in
from auditor.sources.project import Project
from auditor.sources.shell import UNKNOWN

_SHELL_SUFFIXES = frozenset({".sh", ".bash", ".slurm", ".sbatch", ".mk"})
_MAKEFILES = frozenset({"Makefile", "makefile", "GNUmakefile"})
_DOCUMENT_SUFFIXES = frozenset({".md", ".markdown", ".mdx", ".rst"})
_CHANGE_OF_FOLDER = re.compile(r"\bcd[ \t]+[\"']?([\w./-]+)[\"']?(?=[\s;&]|$)")
_COMMENT = re.compile(r"(?:^|[\s@])#")


def find_launches(project: Project, scripts: Iterable[Path]) -> dict[Path, list[Launch]]:
    """The launches of each script, in the order of their locations. Every script is a key."""
    given = list(scripts)
    launches: dict[Path, list[Launch]] = {absolute(script): [] for script in given}
    if not launches:
        return {}
    finder = _ScriptFinder(project, launches)
    names = {script.parent.name if script.stem == "__main__" else script.stem for script in launches}
    launching = [file for file in project.all_files() if _is_shell(file) or file.suffix.lower() in _DOCUMENT_SUFFIXES]
    for file in dict.fromkeys((*launching, *launches)):
        text = read_text(file, project.settings.max_file_bytes)
        if not any(name in text for name in ([file.stem, file.parent.name] if file in launches else names)):
            continue
        for command in commands_in(text):
            if _is_shell(file) and _COMMENT.search(command.lead):
                continue
            script = finder.find(command, file, text)
            # What one script says about another is not heard, or the result would depend on which were asked for.
            if script in launches and (script == file or file not in launches):
                location = Location(project.relative(file), *_place(text, command.start), *_place(text, command.end))
                shown = project.relative(script)
                launches[script].append(
                    Launch(
                        command.launcher,
                        shown,
                        location,
                        command.processes,
                        command.one_gpu_each,
                        command.several_nodes,
                    )
                )
    return {script: sorted(launches[absolute(script)], key=lambda launch: launch.location) for script in given}


def _is_shell(file: Path) -> bool:
    return file.suffix in _SHELL_SUFFIXES or file.name in _MAKEFILES


def _place(text: str, offset: int) -> tuple[int, int]:
    return text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)


class _ScriptFinder:
    """Decides which file a command means. The folder that it is run from is seldom written down."""

    def __init__(self, project: Project, scripts: Iterable[Path]) -> None:
        self._root = project.root
        self._by_name: defaultdict[str, list[Path]] = defaultdict(list)
        for file in {*(file for file in project.all_files() if file.suffix == ".py"), *scripts}:
            self._by_name[file.name].append(file)
        self._python_folders = {file.parent for files in self._by_name.values() for file in files}

    def find(self, command: Command, file: Path, text: str) -> Path | None:
        _, unknown, known = command.script.rpartition(UNKNOWN)
        if unknown and "/" not in known:
            return None
        written = PurePosixPath(known.partition("/")[2] if unknown else known)
        if not written.name:
            return None
        folders = list(self._working_folders(file, text[: command.start]))
        for path in (written, written.with_suffix("") / "__main__.py") if command.is_module else (written,):
            exact = next(filter(is_file, (absolute(folder / path) for folder in folders)), None)
            if script := exact or self._nearest(path, file):
                return script
        return None

    def _working_folders(self, file: Path, before: str) -> Iterator[Path]:
        around = [file.parent, *(folder for folder in file.parent.parents if folder.is_relative_to(self._root))]
        # Make runs each line in a shell of its own.
        if file.name in _MAKEFILES or file.suffix == ".mk":
            before = before.replace("\\\n", " ").rpartition("\n")[2]
        if changes := _CHANGE_OF_FOLDER.findall(before):
            yield from (folder.joinpath(*changes) for folder in around)
            yield from (folder / changes[-1] for folder in around)
        yield from around

    def _nearest(self, path: PurePosixPath, file: Path) -> Path | None:
        """The one nearest file whose path ends as `path` does. A tie is no answer."""
        if path.name == file.name:
            return file
        parts = tuple(part for part in path.parts if part not in ("/", ".."))
        candidates = [found for found in self._by_name[path.name] if self._ends_alike(found, parts)]
        # A folder with scripts of its own does not speak of a neighbour's `main.py`.
        if len(parts) == 1 and len(candidates) > 1 and file.parent in self._python_folders:
            candidates = [found for found in candidates if found.is_relative_to(file.parent)]
        distances = [folders_apart(file.parent, found.parent) for found in candidates]
        if distances and distances.count(min(distances)) == 1:
            return candidates[distances.index(min(distances))]
        return None

    def _ends_alike(self, candidate: Path, parts: tuple[str, ...]) -> bool:
        if candidate.parts[-len(parts) :] == parts:
            return True
        # `/workspace/repo/tools/train.py` is where a cluster has the project. A shared name alone proves too little.
        inside = candidate.parts[len(self._root.parts) :]
        if parts[-len(inside) :] != inside:
            return False
        return len(inside) > 1 or parts[-2] == self._root.name or parts[-3:-1] == ("path", "to")
