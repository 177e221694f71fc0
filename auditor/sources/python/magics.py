"""Turns the IPython syntax of a notebook's cell into Python, line for line."""

import re
import textwrap
from collections.abc import Sequence

_CELL_MAGIC = re.compile(r"\s*%%(\w+)(.*)")
_RUNS_ITS_BODY = frozenset({"time", "timeit", "capture", "prun", "memit", "wandb"})
_TIMED = re.compile(r"(\s*)%time( +)(?=[^\s%!])")
_VARIABLE = re.compile(r"(\s*)%(?:set_)?env +(\w+)[= ] *([^$]*)")
_ESCAPED = re.compile(r"(\s*)(?:([\w.]+(?:\s*,\s*[\w.]+)*\s*=\s*)(?=[!%])|(?=[!%?])|[\w.*]+\?\??\s*$)")
# IPython takes these for magics even without their sign.
_UNMARKED = re.compile(r"(\s*)(?:pip|conda|uv|cd|ls|cat|mkdir|rm|cp|mv|run) +[^\s=(\[,+*|:]")
_TOKEN = re.compile(r"\\.|\"\"\"|'''|[\"'#()\[\]{}]")


def as_python(cell: Sequence[str]) -> list[str]:
    lines = list(cell)
    for index, line in enumerate(lines):
        if magic := _CELL_MAGIC.match(line):
            if magic[1] not in _RUNS_ITS_BODY:
                return [""] * len(lines)
            lines[index] = ""
        elif line.strip():
            break
    if next((line for line in lines if line.strip() and not line.lstrip().startswith("#")), "")[:1].isspace():
        lines = textwrap.dedent("\n".join(lines)).split("\n")

    nesting = _Nesting()
    in_command = False
    for index, line in enumerate(lines):
        replaced = "" if in_command else None if nesting.is_open else _line_magic(line)
        in_command = replaced is not None and line.endswith("\\") and not _TIMED.match(line)
        lines[index] = line if replaced is None else replaced
        nesting.read(lines[index])
    return lines


def script_written_by(cell: Sequence[str]) -> str | None:
    magic = _CELL_MAGIC.match(next((line for line in cell if line.strip()), ""))
    names = magic[2].split() if magic and magic[1] in ("writefile", "file") else []
    return next((name for name in names if name.endswith(".py")), None)


def _line_magic(line: str) -> str | None:
    if timed := _TIMED.match(line):
        # As long as what it replaces, so that columns hold.
        return f"{timed[1]}if 1:{timed[2]}{line[timed.end() :]}"
    if variable := _VARIABLE.fullmatch(line):
        return f"{variable[1]}import os as _os; _os.environ[{variable[2]!r}] = {variable[3].strip()!r}"
    if escaped := _ESCAPED.match(line):
        return escaped[1] + (f"{escaped[2]}get_ipython()" if escaped[2] else "pass")
    return f"{unmarked[1]}pass" if (unmarked := _UNMARKED.match(line)) and not _is_an_operation(line) else None


def _is_an_operation(line: str) -> bool:
    return bool(re.match(r"\s*\w+ +(?:[-/<>!%&^@]+=? |(?:if|in|is|and|or|not|for) )", line))


class _Nesting:
    """Whether a line goes on with a statement, where `%` and `!=` are operators."""

    def __init__(self) -> None:
        self._quote = ""
        self._depth = 0
        self._continued = False

    @property
    def is_open(self) -> bool:
        return bool(self._quote) or self._depth > 0 or self._continued

    def read(self, line: str) -> None:
        self._continued = line.endswith("\\")
        for token in _TOKEN.findall(line):
            if self._quote:
                self._quote = "" if token.startswith(self._quote) else self._quote
            elif token == "#":
                self._continued = False
                break
            elif token[0] in "\"'":
                self._quote = token
            else:
                self._depth += (token in "([{") - (token in ")]}")
        if len(self._quote) == 1 and not self._continued:
            self._quote = ""
