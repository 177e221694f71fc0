"""Which files of a project are left out: by .gitignore, by the `exclude` setting, or as not its own code."""

import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from pathspec import GitIgnoreSpec

from auditor.model.errors import UsageError
from auditor.sources.files.reading import is_file, read_text

_FOREIGN_FOLDERS = frozenset({"site-packages", "dist-packages", "node_modules", "__pycache__", "__pypackages__"})
# Environments are known by their content, since `env` is also a usual name for a package of simulators.
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta/history")
_MOST_WILDCARDS = 4
_MOST_PATTERNS = 5000
_TEST_NAME = re.compile(r"(test_.*|.*_test|conftest)\.py")
_TEST_RUNNER = re.compile(r"^(import|from) (pytest|unittest)\b", re.MULTILINE)


def is_foreign(folder: Path) -> bool:
    """Whether a folder is hidden, or holds installed packages."""
    if folder.name.startswith(".") or folder.name in _FOREIGN_FOLDERS:
        return True
    return any(is_file(folder / mark) for mark in _ENVIRONMENT_MARKS)


def is_unit_test(path: Path, *, is_folder: bool) -> bool:
    """Tests call a project's code with mocks, in one process. A `test.py` that evaluates a model is none."""
    if is_folder:
        return path.name == "tests"
    return bool(_TEST_NAME.fullmatch(path.name) and _TEST_RUNNER.search(read_text(path)))


class Ignores:
    """The patterns in force in one folder. Of the .gitignore files above it, the nearest that matches decides."""

    def __init__(self, excluded: tuple["_Patterns", ...] = (), ignored: tuple["_Patterns", ...] = ()) -> None:
        self._excluded = excluded
        self._ignored = ignored

    @classmethod
    def excluding(cls, root: Path, patterns: tuple[str, ...]) -> "Ignores":
        if invalid := [pattern for pattern in patterns if not _is_valid(pattern)]:
            raise UsageError(f"`exclude` holds an invalid pattern: {invalid[0]!r}")
        return cls((_Patterns(root, list(patterns)),) if patterns else ())

    def entering(self, folder: Path) -> "Ignores":
        lines = read_text(folder / ".git/info/exclude").split("\n") + read_text(folder / ".gitignore").split("\n")
        # Git passes over a pattern that it cannot parse.
        patterns = [line for line in lines[:_MOST_PATTERNS] if line and _is_valid(line)]
        return Ignores(self._excluded, (_Patterns(folder, patterns), *self._ignored)) if patterns else self

    def overruled_for(self, folder: Path) -> "Ignores":
        """Without the patterns that hide `folder` whole, since they would hide each file of a folder asked for."""
        excluded, ignored = (
            tuple(patterns.without_matches_of(folder) for patterns in group)
            for group in (self._excluded, self._ignored)
        )
        return Ignores(excluded, ignored)

    def hide(self, path: Path, *, is_folder: bool) -> bool:
        for group in (self._excluded, self._ignored):
            verdicts = (patterns.verdict(path, is_folder=is_folder) for patterns in group)
            if next((verdict for verdict in verdicts if verdict is not None), False):
                return True
        return False


class _Patterns:
    def __init__(self, folder: Path, lines: list[str]) -> None:
        self._folder = folder
        self._prefix = folder.as_posix().rstrip("/") + "/"
        self._lines = lines
        # A spec takes every path for a file's, so folders get one of their own, in which `build/` is `build`.
        self._for_files = _spec_of(line for line in lines if not line.rstrip().endswith("/"))
        self._for_folders = _spec_of(re.sub(r"(?<=[^!\\])/\s*$", "", line) for line in lines)

    def verdict(self, path: Path, *, is_folder: bool) -> bool | None:
        """True if hidden, False if brought back by `!`, None if no pattern applies."""
        name = path.as_posix()
        if not name.startswith(self._prefix):
            return None
        spec = self._for_folders if is_folder else self._for_files
        return spec.check_file(name.removeprefix(self._prefix)).include

    def without_matches_of(self, folder: Path) -> "_Patterns":
        kept = [line for line in self._lines if not _Patterns(self._folder, [line]).verdict(folder, is_folder=True)]
        return _Patterns(self._folder, kept)


def _spec_of(lines: Iterable[str]) -> GitIgnoreSpec:
    with warnings.catch_warnings(action="ignore"):  # `re` warns of a pattern such as `[[a]`
        return GitIgnoreSpec.from_lines(lines)


def _is_valid(pattern: str) -> bool:
    # Matching takes time exponential in the wildcards.
    if pattern.count("**") > _MOST_WILDCARDS or any(part.count("*") > _MOST_WILDCARDS for part in pattern.split("/")):
        return False
    try:
        _spec_of([pattern])
    except (ValueError, re.error):
        return False
    return True
