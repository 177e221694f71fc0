"""Reads the files in which a project states its frameworks' versions. One that is malformed states nothing."""

import configparser
import fnmatch
import json
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path

from auditor.sources.configs import Malformed, parse_config, plain
from auditor.sources.files.decoding import decode
from auditor.sources.files.reading import Unreadable, absolute, is_there, read_bytes
from auditor.sources.files.toml import parse_toml, table_at
from auditor.sources.versions.requirements import Constraint, constraint, from_conda, from_pip, from_poetry

_LARGEST_LOCK = 32_000_000
_LARGEST_OTHER = 2_000_000
_MOST_PINS = 200
_INCLUDE = re.compile(r"^[ \t]*(?:-[rc]|--requirement|--constraint)[ \t=]*(\S+)", re.M)
_LOCKED = re.compile(r'^(name|version) = "(.*)"', re.M)

Parser = Callable[[str], Iterable[Constraint | None]]
_Pins = tuple[Constraint, ...] | Unreadable


class PinFiles:
    """Reads each folder once, so it is for one scan."""

    def __init__(self) -> None:
        self._files_in = cache(lambda folder: list(_files_in(folder)))

    def pins_in(self, folder: Path) -> Iterator[tuple[Constraint, Path]]:
        """Each constraint with its file, the most authoritative first."""
        files = self._files_in(folder)
        return ((pin, path) for path, pins in files if not isinstance(pins, Unreadable) for pin in pins)

    def unread_in(self, folder: Path) -> Iterator[tuple[Path, Unreadable]]:
        return ((path, pins) for path, pins in self._files_in(folder) if isinstance(pins, Unreadable))


def pins_in(folder: Path) -> Iterator[tuple[Constraint, Path]]:
    return PinFiles().pins_in(folder)


def _files_in(folder: Path) -> Iterator[tuple[Path, _Pins]]:
    try:
        names = sorted(entry.name for entry in folder.iterdir())
    except OSError:
        return
    seen: set[tuple[str, str]] = set()
    for pattern, parse in _FILES:
        for name in fnmatch.filter(names, pattern):
            yield from _read(folder / name, parse, seen)


def _read(first: Path, parse: Parser, seen: set[tuple[str, str]]) -> Iterator[tuple[Path, _Pins]]:
    pending = deque([first])
    while pending:
        path = pending.popleft()
        # Links to folders give one file any number of names.
        if not is_there(path) or (real := (os.path.realpath(path.parent), path.name)) in seen:
            continue
        seen.add(real)
        data = read_bytes(path, _LARGEST_LOCK if path.suffix == ".lock" else _LARGEST_OTHER)
        if isinstance(data, Unreadable):
            yield path, data
            continue
        text = decode(data)
        yield path, _parsed(parse, text)
        if parse is _requirements:
            pending += (absolute(path.parent / name) for name in dict.fromkeys(_INCLUDE.findall(text)))


# By content, so that a process that scans twice sees an edit made in between.
@lru_cache(maxsize=256)
def _parsed(parse: Parser, text: str) -> _Pins:
    pins: dict[Constraint, None] = {}
    try:
        for pin in filter(None, parse(text)):
            pins[pin] = None
            if len(pins) > _MOST_PINS:
                return Unreadable(f"it pins the frameworks in more than {_MOST_PINS} ways")
    except (ValueError, RecursionError, configparser.Error) as error:
        return Unreadable(f"its pins cannot be read: {str(error).splitlines()[0][:160]}")
    return tuple(pins)


def _toml_lock(text: str) -> Iterator[Constraint | None]:
    """uv, Poetry and PDM. Parsing megabytes of hashes as TOML would take longer than a cached scan."""
    versions: dict[str, list[str]] = {}
    for package in text.split("[[package]]\n")[1:]:
        fields = dict(_LOCKED.findall(package.partition("\n[")[0]))
        if "name" in fields and "version" in fields:
            versions.setdefault(fields["name"], []).append(f"=={fields['version']}")
    return (constraint(name, *locked) for name, locked in versions.items())


def _pipfile_lock(text: str) -> Iterator[Constraint | None]:
    return _named_entries(json.loads(text), "default", "develop")


def _pipfile(text: str) -> Iterator[Constraint | None]:
    return _named_entries(parse_toml(text), "packages", "dev-packages")


def _requirements(text: str) -> Iterator[Constraint | None]:
    return map(from_pip, dict.fromkeys(text.replace("\\\n", " ").split("\n")))


def _pyproject(text: str) -> Iterator[Constraint | None]:
    document = parse_toml(text)
    project, poetry = table_at(document, "project"), table_at(document, "tool", "poetry")
    yield from map(from_pip, _strings(project.get("dependencies")))
    yield from _named_entries(poetry, "dependencies")
    for group in (
        *table_at(project, "optional-dependencies").values(),
        *table_at(document, "dependency-groups").values(),
    ):
        yield from map(from_pip, _strings(group))
    for group in table_at(poetry, "group").values():
        yield from _named_entries(group, "dependencies")


def _setup_cfg(text: str) -> Iterator[Constraint | None]:
    config = configparser.ConfigParser(interpolation=None, strict=False)
    config.read_string(text)
    yield from _requirements(config.get("options", "install_requires", fallback=""))
    if config.has_section("options.extras_require"):
        yield from _requirements("\n".join(config["options.extras_require"].values()))


def _environment(text: str) -> Iterator[Constraint | None]:
    document = parse_config(text, "", "yaml")
    if isinstance(document, Malformed):
        raise ValueError(f"{document.reason} (at line {document.at.line})")
    entries = table_at(plain(document)).get("dependencies")
    # pip runs last, so what it installs is what is imported.
    blocks = [_strings(table_at(entry).get("pip")) for entry in entries] if isinstance(entries, list) else []
    yield from _requirements("\n".join(dict.fromkeys(line for block in blocks for line in block)))
    yield from map(from_conda, dict.fromkeys(_strings(entries)))


def _possible_environment(text: str) -> Iterator[Constraint | None]:
    """Conda takes any name, and a simulator's settings may have one like it."""
    return _environment(text) if re.search(r"(?m)^dependencies:", text) else iter(())


def _named_entries(document: object, *sections: str) -> Iterator[Constraint | None]:
    return (from_poetry(name, value) for section in sections for name, value in table_at(document, section).items())


def _strings(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


_FILES: tuple[tuple[str, Parser], ...] = (
    ("uv.lock", _toml_lock),
    ("poetry.lock", _toml_lock),
    ("pdm.lock", _toml_lock),
    ("Pipfile.lock", _pipfile_lock),
    ("requirements.txt", _requirements),
    ("requirements*.txt", _requirements),
    ("pyproject.toml", _pyproject),
    ("Pipfile", _pipfile),
    ("setup.cfg", _setup_cfg),
    ("environment.yml", _environment),
    ("environment.yaml", _environment),
    ("*env*.y*ml", _possible_environment),
    ("conda*.y*ml", _possible_environment),
)
