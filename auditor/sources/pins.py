"""Reads the files in which a project states its frameworks' versions. One that is malformed states nothing."""

import configparser
import json
import re
import tomllib
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from auditor.sources.files import absolute, read_text
from auditor.sources.requirements import Constraint, constraint, from_conda, from_pip, from_poetry

_MAX_BYTES = 32 << 20
_INCLUDE = re.compile(r"^[ \t]*(?:-[rc]|--requirement|--constraint)[ \t=]*(\S+)", re.M)
_LOCKED = re.compile(r'^(name|version) = "(.*)"', re.M)

Parser = Callable[[str], Iterable[Constraint | None]]


def pins_in(folder: Path) -> Iterator[tuple[Constraint, Path]]:
    """Each constraint with its file, the most authoritative first."""
    seen: set[Path] = set()
    for pattern, parse in _FILES:
        for path in _matching(folder, pattern):
            yield from _read(path, parse, seen)


def _matching(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(folder.glob(pattern))
    except OSError:
        return []


def _read(first: Path, parse: Parser, seen: set[Path]) -> Iterator[tuple[Constraint, Path]]:
    pending = [first]
    while pending:
        path = pending.pop(0)
        if path in seen:
            continue
        seen.add(path)
        text = read_text(path, _MAX_BYTES)
        yield from ((found, path) for found in _parsed(parse, text))
        if parse is _requirements:
            pending += [absolute(path.parent / name) for name in _INCLUDE.findall(text) if "\0" not in name]


# By content, so that a process that scans twice sees an edit made in between.
@lru_cache(maxsize=256)
def _parsed(parse: Parser, text: str) -> tuple[Constraint, ...]:
    try:
        return tuple(filter(None, parse(text)))
    except (ValueError, RecursionError, configparser.Error):
        return ()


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
    return _named_entries(tomllib.loads(text), "packages", "dev-packages")


def _requirements(text: str) -> Iterator[Constraint | None]:
    return map(from_pip, text.replace("\\\n", " ").split("\n"))


def _pyproject(text: str) -> Iterator[Constraint | None]:
    document = tomllib.loads(text)
    project, poetry = _table(document, "project"), _table(document, "tool", "poetry")
    yield from map(from_pip, _strings(project.get("dependencies")))
    yield from _named_entries(poetry, "dependencies")
    for group in (*_table(project, "optional-dependencies").values(), *_table(document, "dependency-groups").values()):
        yield from map(from_pip, _strings(group))
    for group in _table(poetry, "group").values():
        yield from _named_entries(group, "dependencies")


def _setup_cfg(text: str) -> Iterator[Constraint | None]:
    config = configparser.ConfigParser(interpolation=None, strict=False)
    config.read_string(text)
    yield from _requirements(config.get("options", "install_requires", fallback=""))
    if config.has_section("options.extras_require"):
        yield from _requirements("\n".join(config["options.extras_require"].values()))


def _environment(text: str) -> Iterator[Constraint | None]:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        with warnings.catch_warnings(action="ignore"):
            entries = _table(YAML(typ="base", pure=True).load(text)).get("dependencies")
    except (YAMLError, TypeError, AssertionError):
        return
    # pip runs last, so what it installs is what is imported.
    for entry in entries if isinstance(entries, list) else ():
        yield from map(from_pip, _strings(_table(entry).get("pip")))
    yield from map(from_conda, _strings(entries))


def _named_entries(document: object, *sections: str) -> Iterator[Constraint | None]:
    return (from_poetry(name, value) for section in sections for name, value in _table(document, section).items())


def _table(value: object, *keys: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {}
    return _table(value.get(keys[0]), *keys[1:]) if keys else value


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
)
