"""One dependency as pip, Poetry or conda writes it, turned into a range of versions."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from auditor.frameworks.releases import DISTRIBUTIONS

# Markers are evaluated for a usual training machine, so that the machine that scans makes no difference.
_TRAINING_MACHINE = {
    "os_name": "posix", "sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64",
    "platform_release": "6.8.0", "platform_version": "", "platform_python_implementation": "CPython",
    "implementation_name": "cpython", "implementation_version": "3.12.0", "python_version": "3.12",
    "python_full_version": "3.12.0", "extra": "",
}  # fmt: skip
# Of a line, only its hashes make it longer.
_LONGEST = 1000
_NAME = re.compile(r"[\w.-]+")
_WHEEL = re.compile(r"(?:^|/)(\w+)-(\d[^-/]*)-[^/]*\.whl(?:[#?].*)?$")
_GIT_TAG = re.compile(r"git\+\S*/([\w-]{1,40}?)(?:\.git)?@v?(\d+(?:\.\d+)+)(?:#\S*)?$")
_POETRY_CLAUSE = re.compile(r"(\^|~=?|[<>=!]=?)?\s*(\d[\w.+*]*)")
_CONDA = re.compile(r"(?:\S+::)?([\w.-]++)\s*([<>=!~]*)\s*(\d(?:[^=\s]|(?<=[<>!~])=)*)")


class Constraint(NamedTuple):
    distribution: str
    # A version is allowed if any of these allows it.
    alternatives: tuple[SpecifierSet, ...]


def constraint(name: str, *alternatives: str) -> Constraint | None:
    """None for another package, and for a range that is malformed or allows everything."""
    distribution = canonicalize_name(name)
    if distribution not in DISTRIBUTIONS or sum(map(len, alternatives)) > _LONGEST:
        return None
    try:
        ranges = tuple(SpecifierSet(re.sub(r"\+[\w.]+", "", written)) for written in alternatives)
    except InvalidSpecifier:
        return None
    return Constraint(distribution, ranges) if ranges and all(map(len, ranges)) else None


def from_pip(line: str) -> Constraint | None:
    written, _, marker = re.split(r"\s(?:#|--)", line.strip()[:_LONGEST])[0].rstrip().partition(";")
    name = _NAME.match(written)
    if located := _WHEEL.search(unquote(written).strip()) or _GIT_TAG.search(written.strip()):
        written = f"{located[1]}=={located[2]}"
    elif not name or canonicalize_name(name[0]) not in DISTRIBUTIONS:
        return None
    try:
        requirement = Requirement(f"{written};{marker}" if marker else written)
        if requirement.marker and not requirement.marker.evaluate(_TRAINING_MACHINE):
            return None
    except (ValueError, KeyError, RecursionError):
        return None
    return constraint(requirement.name, str(requirement.specifier))


def from_poetry(name: str, value: object) -> Constraint | None:
    """A Pipfile's entries have the same shape."""
    entries = value if isinstance(value, list) else [value]
    versions = [entry.get("version") if isinstance(entry, dict) else entry for entry in entries]
    alternatives = [part for version in versions if isinstance(version, str) for part in re.split(r"\|+", version)]
    return constraint(name, *(",".join(map(_poetry_clause, _POETRY_CLAUSE.finditer(part))) for part in alternatives))


def _poetry_clause(clause: re.Match[str]) -> str:
    operator, version = clause[1] or "=", clause[2]
    if operator not in ("^", "~"):
        return f"{'==' if operator == '=' else operator}{version}"
    numbers = re.split(r"[^\d.]", version)[0].rstrip(".").split(".")
    # `^` fixes the numbers up to the first that is not zero, and `~` the first two.
    fixed = 2 if operator == "~" else next((i for i, number in enumerate(numbers, 1) if number != "0"), len(numbers))
    return f">={version.removesuffix('.*')},=={'.'.join(numbers[:fixed])}.*"


def from_conda(entry: str) -> Constraint | None:
    """`pytorch=1.12`, `pytorch::pytorch==1.12.1=py3.9_0`, `pytorch >=1.8,<2`."""
    if not (found := _CONDA.match(entry.strip()[:_LONGEST])):
        return None
    name, operator, versions = found.groups()
    if operator not in ("", "="):
        return constraint(name, operator + versions)
    return constraint(name, *(f"=={version.rstrip('.*')}.*" for version in versions.split("|")))
