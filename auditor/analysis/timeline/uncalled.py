"""Searches the functions that a job never called, for what they would do if a framework called them."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from auditor.analysis.domain.values import Function
from auditor.sources.lines import read_lines
from auditor.sources.python import ir
from auditor.sources.python.walking import emptied_by


class Emptiers:
    """A large package has thousands of such functions, so only those whose text holds the name are looked into."""

    def __init__(self, uncalled: Iterable[Function]) -> None:
        self._by_file: defaultdict[Path, list[ir.FunctionDef]] = defaultdict(list)
        for function in uncalled:
            if function.definition.name != "__init__":
                self._by_file[function.scope.module.path].append(function.definition)
        self._lines: dict[Path, list[str]] = {}
        self._known: dict[str, bool] = {}

    def empty(self, name: str) -> bool:
        if name not in self._known:
            suspects = (one for file in self._by_file for one in self._mentioning(file, name))
            self._known[name] = any(name in emptied_by(one) for one in suspects)
        return self._known[name]

    def _mentioning(self, file: Path, name: str) -> list[ir.FunctionDef]:
        if file not in self._lines:
            self._lines[file] = read_lines(file)
        lines = self._lines[file]
        return [one for one in self._by_file[file] if name in "".join(lines[one.span[0] - 1 : _last_line(one)])]


def _last_line(node: ir.Node) -> int:
    """The span of a compound statement is that of its header."""
    for block in ("final", "orelse", "handlers", "cases", "body"):
        if inside := getattr(node, block, None):
            return _last_line(inside[-1])
    return node.span[2]
