"""The root of a project, and the files in it."""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from auditor.model.errors import UsageError
from auditor.sources.files.exclusions import Ignores, is_foreign, is_unit_test
from auditor.sources.files.kinds import kind_of
from auditor.sources.files.read_log import digest, note, recording
from auditor.sources.files.reading import absolute, describe_os_error, is_folder, relative_name
from auditor.sources.search.code_text import Mention, mention_in
from auditor.sources.search.config_names import ConfigNames
from auditor.sources.search.importers import ImportIndex
from auditor.sources.settings import Settings

_ROOT_MARKS = (".git", "pyproject.toml")
_parts = attrgetter("parts")


def find_root(paths: Sequence[Path], root: Path | None = None) -> Path:
    """`root`, else the nearest marked folder at or above all of `paths`, else the folder that they share."""
    if root is not None:
        if not is_folder(root):
            problem = "is not a folder" if os.path.lexists(root) else "does not exist"
            raise UsageError(f"the root {root} {problem}")
        return absolute(root)
    named = [absolute(path) for path in paths or [Path()]]
    # A mistyped path must not move the root of the others.
    present = [path for path in named if os.path.lexists(path)] or named
    folders = [next(filter(is_folder, (path, *path.parents)), path.parent) for path in present]
    try:
        shared = Path(os.path.commonpath(folders))
    except ValueError:
        raise UsageError("the paths are on different drives; scan them one at a time") from None
    for folder in (shared, *shared.parents):
        if any(os.path.lexists(folder / mark) for mark in _ROOT_MARKS):
            return folder
    return shared


class Project:
    def __init__(self, root: Path, settings: Settings) -> None:
        self.root = absolute(root)
        self.settings = settings
        # Folders that `python_files` could not read, and why. The rest of the root is only context, so it adds none.
        self.unlisted: list[tuple[Path, str]] = []
        self._excluded = Ignores.excluding(self.root, settings.exclude)
        self._mentions: dict[tuple[str, Path], Mention | None] = {}
        self._listings: dict[Path, tuple[list[Path], list[tuple[Path, str]]]] = {}

    @property
    def default_path(self) -> Path:
        """The current folder, or the root when that is elsewhere."""
        return Path.cwd() if Path.cwd().is_relative_to(self.root) else self.root

    def python_files(self, paths: Iterable[Path]) -> list[Path]:
        """Each path that is not a folder, whatever its name or state, and the Python files under each that is."""
        return self._files(paths, lambda file: file.suffix == ".py")

    def files_to_scan(self, paths: Iterable[Path]) -> list[Path]:
        """The same, with the notebooks, shell scripts and configs."""
        return self._files(paths, lambda file: kind_of(file) is not None)

    def _files(self, paths: Iterable[Path], is_wanted: Callable[[Path], bool]) -> list[Path]:
        found: set[Path] = set()
        for path in [absolute(path) for path in paths] or [self.default_path]:
            if not is_folder(path):
                found.add(path)
                continue
            files, unlisted = self._listing(path)
            found.update(filter(is_wanted, files))
            self.unlisted += [entry for entry in unlisted if entry not in self.unlisted]
        return sorted(found, key=_parts)

    def all_files(self) -> list[Path]:
        """Every file of the root that is not left out, of any kind, sorted."""
        note(("all files",), self._digest_of_all_files)
        return self._listing(self.root)[0]

    def unlisted_anywhere(self) -> list[tuple[Path, str]]:
        """The folders whose files `all_files` lacks, and why."""
        return self._listing(self.root)[1]

    def relative(self, path: Path) -> str:
        return relative_name(path, self.root)

    def importers(self, files: Iterable[Path], limit: int = 200) -> list[Path]:
        """Other files of the root that may import these, directly or not, nearest first. Nothing is parsed."""
        wanted = [absolute(file) for file in files]
        with recording():
            found = self._imports.importers(wanted, limit)
        note(("importers", str(limit), *map(str, wanted)), _joined(found))
        return found

    def first_mention(self, pattern: str, place: Path) -> Mention | None:
        """Outside comments, in the Python files that are in `place`, a package or a file, or beside it."""
        if (pattern, place) not in self._mentions:
            with recording():
                files = [file for file in self._python_files_in(place.parent) if _is_in_or_beside(file, place)]
                found = (mention_in(file, pattern) for file in files)
                self._mentions[pattern, place] = next(filter(None, found), None)
        note(("mention", pattern, str(place)), ascii(self._mentions[pattern, place]))
        return self._mentions[pattern, place]

    def names_config(self, config: Path) -> bool:
        """Whether code, a command or a document of the project names the file, or a config that one of them names."""
        with recording():
            answer = config.is_relative_to(self.root) and self._config_names.is_named(config, self.root)
        note(("names config", str(config)), str(answer))
        return answer

    @cached_property
    def _config_names(self) -> ConfigNames:
        return ConfigNames(self.all_files())

    def _python_files_in(self, folder: Path) -> list[Path]:
        files = self.all_files()
        start = end = bisect_left(files, folder.parts, key=_parts)
        while end < len(files) and files[end].parts[: len(folder.parts)] == folder.parts:
            end += 1
        return [file for file in files[start:end] if file.suffix == ".py"]

    @cached_property
    def _digest_of_all_files(self) -> str:
        return digest(_joined(self._listing(self.root)[0]))

    @cached_property
    def _imports(self) -> ImportIndex:
        return ImportIndex([file for file in self.all_files() if file.suffix == ".py"], self.settings.max_file_bytes)

    def _listing(self, folder: Path) -> tuple[list[Path], list[tuple[Path, str]]]:
        if folder not in self._listings:
            unlisted: list[tuple[Path, str]] = []
            with recording():
                self._listings[folder] = sorted(self._walk(folder, unlisted), key=_parts), sorted(unlisted)
        return self._listings[folder]

    def _walk(self, start: Path, unlisted: list[tuple[Path, str]]) -> Iterator[Path]:
        pending = [(start, self._inherited_ignores(start))]
        is_among_tests = not {"test", "tests"}.isdisjoint(self.relative(start).split("/"))
        while pending:
            folder, ignores = pending.pop()
            try:
                with os.scandir(folder) as listing:
                    entries = list(listing)
            except OSError as error:
                unlisted.append((folder, describe_os_error(error)))
                continue
            if any(entry.name in (".gitignore", ".git") for entry in entries):
                ignores = ignores.entering(folder)
            for entry in entries:
                path = folder / entry.name
                # Like git, we follow no link to a folder: it leads to a loop, a duplicate, or a data set.
                goes_deeper = entry.is_dir(follow_symlinks=False)
                if not is_among_tests and is_unit_test(path, is_folder=goes_deeper):
                    continue
                if goes_deeper:
                    if not ignores.hide(path, is_folder=True) and not is_foreign(path):
                        pending.append((path, ignores))
                elif _is_visible_file(entry) and not ignores.hide(path, is_folder=False):
                    yield path

    def _inherited_ignores(self, folder: Path) -> Ignores:
        ignores = self._excluded
        for above in reversed(folder.parents):
            if above.is_relative_to(self.root):
                ignores = ignores.entering(above)
        return ignores.overruled_for(folder)


def _is_in_or_beside(file: Path, place: Path) -> bool:
    return len(file.parts) == len(place.parts) or file.parts[: len(place.parts)] == place.parts


def _joined(files: list[Path]) -> bytes:
    return os.fsencode("\0".join(map(str, files)))


def _is_visible_file(entry: os.DirEntry[str]) -> bool:
    # A broken link counts, so that reading it says what is wrong.
    return not entry.name.startswith(".") and not (entry.is_symlink() and is_folder(Path(entry.path)))
