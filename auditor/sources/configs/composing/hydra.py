"""Hydra's composition: defaults lists, config groups and packages.

Where Hydra would stop with an error, such as a config that is not there, this goes on without that part.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Protocol

from auditor.model.finding import Location
from auditor.sources.configs import Mapping, Node, Scalar, Sequence
from auditor.sources.configs.composing import overrides, trees
from auditor.sources.configs.composing.overrides import Override
from auditor.sources.configs.yaml_reader import MAX_NODES

MOST_DOCUMENTS = 400
DEEPEST_DEFAULTS = 32
# After any other line, even a comment, Hydra no longer looks for it.
_HEADER = re.compile(r"\s*#[ \t]*@package[ \t]+(\S+)")


@dataclass(frozen=True)
class Document:
    content: Node
    # What its `# @package` header says.
    package: str | None = None


class Source(Protocol):
    def load(self, path: str) -> Document | None:
        """`path` is a group and an option, without a suffix: `trainer/ddp`."""

    def options(self, group: str) -> list[str]: ...


@dataclass
class Composition:
    tree: Node
    # For each key that a command line can override (`trainer`, `db@backup`), its group and the option in force.
    choices: dict[str, tuple[str, str | None]]
    # The configs that were asked for and not found.
    absent: list[str]
    # Why some that are there were left out too.
    limit: str | None = None


def package_header(text: str) -> str | None:
    found = _HEADER.match(text)
    return found[1] if found else None


def compose(source: Source, name: str | None, given: Iterable[Override] = ()) -> Composition:
    composer, plain = _Composer(source), []
    for override in given:
        if isinstance(override.value, Mapping) or not source.options(override.key):
            plain.append(override)
        else:
            composer.choose(override)
    tree: Node = Mapping((), Location(""))
    for package, content in composer.visit(_Default("", (name,) if name else (), is_group=False), ()):
        tree = trees.merge(tree, trees.nested(trees.keys_of(package), content))
    tree = trees.update(overrides.apply(tree, plain), ("hydra",), None)
    return Composition(trees.resolve(tree), composer.choices, composer.absent, composer.limit)


@dataclass(frozen=True)
class _Default:
    """One line of a defaults list."""

    # As written, so it may start with `/`.
    group: str
    names: tuple[str, ...]
    package: str | None = None
    is_group: bool = True
    optional: bool = False
    overrides: bool = False
    parent_group: str = ""
    parent_package: str = ""

    @property
    def group_path(self) -> str:
        return self.group[1:] if self.group.startswith("/") else _joined("/", self.parent_group, self.group)

    def final_package(self, header: str | None = None, name: str = "") -> str:
        own = self.group.lstrip("/").replace("/", ".")
        if self.package is not None:
            own = "" if self.package == "_here_" else self.package
        elif header not in (None, "_group_"):
            own = f"_global_.{header}"
        own = own.replace("_group_", f"_global_.{self.group_path.replace('/', '.')}").replace("_name_", name)
        return _joined(".", self.parent_package, own).rpartition("_global_")[2].lstrip(".")

    @property
    def key(self) -> str:
        package = self.final_package()
        is_usual = package == self.group_path.replace("/", ".")
        return self.group_path if is_usual else f"{self.group_path}@{package or '_global_'}"


_SELF = _Default("", ("_self_",), is_group=False)
_Parts = list[tuple[str, Node]]


@dataclass
class _Composer:
    source: Source
    chosen: dict[str, tuple[str, ...]] = field(default_factory=dict)
    appended: list[_Default] = field(default_factory=list)
    choices: dict[str, tuple[str, str | None]] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    limit: str | None = None
    visited: int = 0
    values: int = 0

    def choose(self, override: Override) -> None:
        key = override.key if override.package is None else f"{override.key}@{override.package}"
        if override.prefix == "~":
            self.chosen[key] = ()
        elif override.prefix:
            self.appended.append(_Default(override.key, _names(override.value), override.package))
        elif override.value.tag is None:
            self.chosen[key] = _names(override.value)

    def visit(self, default: _Default, above: tuple[str, ...]) -> _Parts:
        """Each config's package and content, in the order in which they are merged."""
        if default.is_group:
            default = replace(default, names=self.chosen.get(default.key, default.names))
            self.choices[default.key] = default.group_path, next(iter(default.names), None)
        if not above and not default.names:
            return self._expand(default, "", Document(Mapping((), Location(""))), ("",))
        parts: _Parts = []
        for name in reversed(default.names):
            path = _joined("/", default.group_path, re.sub(r"\.ya?ml$", "", name))
            if document := self._load(path, above):
                parts[:0] = self._expand(default, name, document, (*above, path))
            elif not (default.optional or name == trees.MANDATORY or path.startswith("hydra/")):
                self.absent.append(path)
        return parts

    def _load(self, path: str, above: tuple[str, ...]) -> Document | None:
        self.visited += 1
        if self.visited > MOST_DOCUMENTS:
            self.limit = f"Hydra's defaults lists name more than {MOST_DOCUMENTS} configs"
        elif len(above) > DEEPEST_DEFAULTS:
            self.limit = f"Hydra's defaults lists are nested more than {DEEPEST_DEFAULTS} deep"
        elif path not in above and (document := self.source.load(path)):
            self.values += trees.size(document.content, MAX_NODES - self.values)
            if self.values <= MAX_NODES:
                return document
            self.limit = f"Hydra's configs come to more than {MAX_NODES:,} values"
        return None

    def _expand(self, default: _Default, name: str, document: Document, above: tuple[str, ...]) -> _Parts:
        package = default.final_package(document.package, name)
        listed = trees.children(trees.select(document.content, ["defaults"])).values()
        lines = [line for item in listed if (line := _parse_default(item))]
        lines += [] if _SELF in lines else [_SELF]
        lines += self.appended if len(above) == 1 else []
        placed = [replace(line, parent_group=default.group_path, parent_package=package) for line in lines]
        for line in placed:
            if line.overrides:
                self.chosen.setdefault(line.key, line.names)
        # From the last line back, so that its overrides are known to the earlier ones. References come after all.
        order = sorted(range(len(lines)), key=lambda index: ("${" in "".join(lines[index].names), -index))
        found: dict[int, _Parts] = {}
        for index in order:
            if lines[index] == _SELF:
                is_empty = isinstance(document.content, Scalar)
                content = Mapping((), document.content.at) if is_empty else document.content
                found[index] = [(package, trees.update(content, ("defaults",), None))]
            elif not lines[index].overrides:
                found[index] = self.visit(self._interpolated(placed[index]), above)
        return [part for index in sorted(found) for part in found[index]]

    def _interpolated(self, default: _Default) -> _Default:
        def option(reference: re.Match[str]) -> str:
            return self.choices.get(reference[1], ("", None))[1] or reference[0]

        return replace(default, names=tuple(re.sub(r"\$\{([^{}]*)\}", option, name) for name in default.names))


def _parse_default(item: Node) -> _Default | None:
    if isinstance(item, Scalar) and isinstance(item.value, str):
        path, marked, package = item.value.partition("@")
        group, slash, name = path.rpartition("/")
        return _Default(group or slash, (name,), package if marked else None, is_group=False)
    if not isinstance(item, Mapping) or not item.entries:
        return None
    *keywords, key = str(item.entries[0].key.value).split() or [""]
    group, marked, package = key.partition("@")
    names = _names(item.entries[0].value)
    return _Default(group, names, package if marked else None, True, "optional" in keywords, "override" in keywords)


def _names(node: Node) -> tuple[str, ...]:
    items = node.items if isinstance(node, Sequence) else (node,)
    return tuple(str(item.value) for item in items if isinstance(item, Scalar) and item.value is not None)


def _joined(separator: str, *parts: str) -> str:
    return separator.join(filter(None, parts))
