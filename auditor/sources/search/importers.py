"""Finds the files that may import a file, by searching their text."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from auditor.sources.files.reading import folders_apart, read_text

# Each pattern that runs over a whole file starts with a literal, which makes the search many times faster.
_IMPORT = re.compile(r"import\b *(\((?:[^()#]|#.*)*+\)|[^\n#;]*)")
_DYNAMIC_IMPORT = re.compile(r"import(?:_module|__)\(\s*[\"']([\w.]+)[\"']")
_BEFORE_IMPORT = re.compile(r"\s*+(?:lazy +)?(?:from\b\s*+(\.*+)\s*+([\w.]*+)\s*+)?")
_LONGEST_LEAD = 500
_NOT_NAMES = re.compile(r"#.*|\bas\s+\w+")


class _Import(NamedTuple):
    importer: Path
    # The last parts of the imported module's path; for a relative import, all of them.
    parts: tuple[str, ...]


class ImportIndex:
    def __init__(self, files: list[Path], max_file_bytes: int) -> None:
        self._files = files
        self._max_file_bytes = max_file_bytes

    def importers(self, files: list[Path], limit: int) -> list[Path]:
        """Direct importers come first, and among those the ones in the nearest folders."""
        seen, frontier = set(files), files
        found: list[Path] = []
        if seen.issuperset(self._files):
            return found
        while frontier and len(found) < limit:
            distances: dict[Path, int] = {}
            for file in frontier:
                for importer in self._direct_importers(file) - seen:
                    distance = folders_apart(importer.parent, file.parent)
                    distances[importer] = min(distance, distances.get(importer, distance))
            frontier = sorted(distances, key=lambda importer: (distances[importer], importer))
            seen.update(frontier)
            found += frontier
        return found[:limit]

    def _direct_importers(self, file: Path) -> set[Path]:
        module = _module_parts(file)
        return {
            candidate.importer
            for candidate in self._imports_by_last_name.get(module[-1], ())
            if module[-len(candidate.parts) :] == candidate.parts and not self._is_shadowed(candidate, module)
        }

    def _is_shadowed(self, candidate: _Import, module: tuple[str, ...]) -> bool:
        """Whether a script's `import utils` means the `utils` beside it, which is not this one."""
        folder = candidate.importer.parent.parts
        beside = (*folder, *candidate.parts)
        return beside != module and beside in self._modules and folder not in self._modules

    @cached_property
    def _modules(self) -> set[tuple[str, ...]]:
        return set(map(_module_parts, self._files))

    @cached_property
    def _imports_by_last_name(self) -> dict[str, list[_Import]]:
        index = defaultdict(list)
        for file in self._files:
            for parts in set(_imported(file, read_text(file, self._max_file_bytes))):
                index[parts[-1]].append(_Import(file, parts))
        return index


def _module_parts(file: Path) -> tuple[str, ...]:
    return file.parent.parts if file.stem == "__init__" else (*file.parent.parts, file.stem)


def _imported(file: Path, text: str) -> Iterator[tuple[str, ...]]:
    """Each module that the text may load, the packages above it included."""
    for dots, source, names in _statements(text.replace("\\\n", " ")):
        base = file.parts[: -len(dots)] if dots else ()
        for name in re.findall(r"[\w.]+|\*", _NOT_NAMES.sub("", names)):
            parts = (*base, *filter(None, f"{source}.{name}".split(".")))
            yield from (parts[:length] for length in range(max(1, len(base)), len(parts) + 1))


def _statements(text: str) -> Iterator[tuple[str, str, str]]:
    """The leading dots, the module after `from`, and the names after `import`."""
    for found in _IMPORT.finditer(text):
        line = text[max(0, found.start() - _LONGEST_LEAD) : found.start()].rpartition("\n")[2]
        if lead := _BEFORE_IMPORT.fullmatch(line.rpartition(";")[2].rpartition(":")[2]):
            yield lead[1] or "", lead[2] or "", found[1]
    yield from (("", "", name) for name in _DYNAMIC_IMPORT.findall(text))
