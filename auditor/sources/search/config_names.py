"""Finds where a project names its config files, by searching text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from auditor.sources.files.kinds import is_document, is_makefile, kind_of
from auditor.sources.files.reading import read_text

# A longer JSON or YAML file is data.
_LONGEST_CONFIG = 40_000
_SUFFIX = re.compile(r"\.(?:json|ya?ml)\b")
_PATH = re.compile(r"(?<![\w.${}/@+-])[\w.${}/@+-]{1,300}\.(?:json|ya?ml)\b")
# What stands before the part of a path that is written out.
_UNKNOWN_START = re.compile(r".*(?:[${}][^/]*|\.\.)/|.*\}")
_COMMENT = re.compile(r"(?:^|\s)#.*")


class ConfigNames:
    def __init__(self, files: Iterable[Path]) -> None:
        # By the name of a file: each path that ends in it, and the file in which that path is written.
        self._paths: defaultdict[str, set[tuple[tuple[str, ...], Path]]] = defaultdict(set)
        for file in files:
            for path in _paths_in(file):
                self._paths[path.name].add((path.parts, file))

    def is_named(self, config: Path, root: Path) -> bool:
        """By code, a command or a document, or by another config that is."""
        reached = [config]
        for file in reached:
            own = file.relative_to(root).parts
            naming = {where for parts, where in self._paths[file.name] if _end_alike(parts, own)}
            if any(kind_of(where) != "config" for where in naming):
                return True
            reached += naming.difference(reached)
        return False


def _paths_in(file: Path) -> Iterator[Path]:
    if not (kind_of(file) or is_makefile(file) or is_document(file)):
        return
    text = read_text(file, _LONGEST_CONFIG) if kind_of(file) == "config" else read_text(file)
    for line in filter(_SUFFIX.search, text.split("\n")):
        for written in _PATH.findall(line if is_document(file) else _COMMENT.sub("", line)):
            start = _UNKNOWN_START.match(written)
            yield Path(written[start.end() if start else 0 :].lstrip("/"))


def _end_alike(one: tuple[str, ...], other: tuple[str, ...]) -> bool:
    return all(own == theirs for own, theirs in zip(reversed(one), reversed(other), strict=False))
