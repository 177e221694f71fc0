"""The commands that installing a project would make: `[project.scripts]`, and its older spellings."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from auditor.sources.files.reading import read_text
from auditor.sources.files.toml import parse_toml, table_at
from auditor.sources.python.packages import module_file

_NAME = re.compile(r"\w[\w.+-]*")
_REFERENCE = re.compile(r"(\w+(?:\.\w+)*) *: *(\w+(?:\.\w+)*)")
_ENTRY = re.compile(rf"(?<![\w.+-])({_NAME.pattern}) *= *({_REFERENCE.pattern})")
# A list in `setup.py`, or the lines of a section in a string there. It is read, and never run.
_IN_SETUP_PY = re.compile(r"""console_scripts(?:["']\s*:|\s*=|\])((?:\s*[\[(])?(?:[^\[\])]|\[\w+\](?=["']))*)""")
_IN_SETUP_CFG = re.compile(r"^console_scripts *=(.*(?:\n(?:[ \t].*)?$)*)", re.M)


class ConsoleScript(NamedTuple):
    module: str
    function: str
    file: Path


def console_scripts(root: Path) -> dict[str, ConsoleScript]:
    """By name. Only those whose module is in the project."""
    found = {}
    for file, read in (("setup.py", _of_setup_py), ("setup.cfg", _of_setup_cfg), ("pyproject.toml", _of_pyproject)):
        for name, module, function in _declared(read, read_text(root / file)):
            if path := module_file(module, [root], "__init__.py"):
                found[name] = ConsoleScript(module, function, path)
    return found


@lru_cache(maxsize=64)
def _declared(read: Callable[[str], Iterable[tuple[str, str]]], text: str) -> list[tuple[str, str, str]]:
    entries = ((name, _REFERENCE.match(target)) for name, target in read(text) if _NAME.fullmatch(name))
    return [(name, found[1], found[2]) for name, found in entries if found]


def _of_pyproject(text: str) -> Iterable[tuple[str, str]]:
    # The reader of its pins reports a file that is not TOML.
    with suppress(ValueError):
        document = parse_toml(text) if "scripts" in text else {}
        scripts = table_at(document, "tool", "poetry", "scripts") | table_at(document, "project", "scripts")
        for name, target in scripts.items():
            yield name, str(target.get("reference", target.get("callable")) if isinstance(target, dict) else target)


def _of_setup_cfg(text: str) -> Iterable[tuple[str, str]]:
    return _entries(_IN_SETUP_CFG.findall(text))


def _of_setup_py(text: str) -> Iterable[tuple[str, str]]:
    return _entries(_IN_SETUP_PY.findall(text))


def _entries(blocks: list[str]) -> Iterable[tuple[str, str]]:
    lines = (line.partition("#")[0] for block in blocks for line in block.split("\n"))
    return ((found[1], found[2]) for line in lines for found in _ENTRY.finditer(line))
