"""A config as its reader gets it, whether it was a file, a dict or a call's arguments."""

from collections.abc import Iterator
from enum import Enum
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition, any_of
from auditor.model.finding import Location
from auditor.sources import configs
from auditor.sources.configs import Plain

# The keys that lead to a setting, from the top.
Keys = tuple[str, ...]
# Follows a key that the job deletes, among those that it rewrites.
REMOVAL = "<removed>"


class Opaque(Enum):
    BLOCK = "a block"
    UNKNOWN = "not known"


Content = Plain | tuple[Plain, ...] | Opaque


class Setting(Struct, frozen=True):
    keys: Keys
    value: Content
    # The key with its value, or the key alone if the value is a block.
    at: Location
    # The text of the key, where an edit of it is certain to change this setting.
    key_at: Location | None = None
    when: Condition = ALWAYS
    # A `flag` is passed by the launch command. A `default` is that of a flag or of an argument.
    origin: Literal["written", "flag", "default"] = "written"
    # False if the reader may get another value.
    sure: bool = True

    @property
    def name(self) -> str:
        return ".".join(self.keys)

    @property
    def is_on(self) -> bool:
        return self.value is True or self.value == 1 or str(self.value).lower() in ("true", "yes", "on", "1")

    @property
    def is_off(self) -> bool:
        return self.value is False or self.value == 0 or str(self.value).lower() in ("false", "no", "off", "0")

    @property
    def number(self) -> int | None:
        whole = isinstance(self.value, int | float) and not isinstance(self.value, bool) and self.value % 1 == 0
        return int(self.value) if whole and isinstance(self.value, int | float) else None

    @property
    def shown(self) -> str:
        """The value as JSON would spell it."""
        return _spell(self.value)


def _spell(value: Content) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_spell, value))}]"
    if isinstance(value, str):
        return f'"{value}"'
    return "null" if value is None else str(value).lower()


class Settings(Struct):
    """A key has several settings where branches gave it different values."""

    at: Location
    entries: dict[Keys, list[Setting]] = {}
    # The blocks that may hold keys which the scan did not see.
    open: set[Keys] = set()
    # What the job assigns or deletes somewhere, by its last keys, in an object that may be this config.
    rewritten: frozenset[Keys] = frozenset()

    def __iter__(self) -> Iterator[Setting]:
        return (setting for settings in self.entries.values() for setting in settings)

    def add(self, setting: Setting) -> None:
        self.entries.setdefault(setting.keys, []).append(setting)

    def adopt(self, name: str, settings: list[Setting]) -> None:
        """Takes these under another name, with the blocks that it needs."""
        keys = tuple(name.split("."))
        for setting in settings:
            for depth in range(1, len(keys)):
                if keys[:depth] not in self.entries:
                    self.add(Setting(keys[:depth], Opaque.BLOCK, setting.at))
            self.add(replace(setting, keys=keys, key_at=None))

    def given(self, name: str) -> list[Setting]:
        return self.entries.get(tuple(name.split(".")), [])

    def known(self, name: str) -> list[Setting]:
        """Those whose value the reader is sure to get."""
        return [
            setting
            for setting in self.given(name)
            if setting.sure and not isinstance(setting.value, Opaque) and not self.is_rewritten(setting.keys)
        ]

    def absent(self, name: str) -> Condition:
        """When the reader is sure not to find it."""
        keys = tuple(name.split("."))
        if self.is_rewritten(keys):
            return NEVER
        may_be_there = any_of(setting.when for setting in self.entries.get(keys, ()))
        for depth in range(len(keys)):
            outer = self.entries.get(keys[:depth], ())
            may_be_there |= any_of(block.when for block in outer if block.value is Opaque.UNKNOWN)
            if keys[:depth] in self.open:
                may_be_there |= any_of(block.when for block in outer) if depth else ALWAYS
        return ~may_be_there

    def is_removed(self, keys: Keys) -> bool:
        """Whether the job may take it out before the reader looks."""
        return any((key, REMOVAL) in self.rewritten for key in keys)

    def is_rewritten(self, keys: Keys) -> bool:
        spans = (keys[start:end] for end in range(1, len(keys) + 1) for start in range(end))
        return bool(self.rewritten) and any(span in self.rewritten for span in spans)


def from_tree(tree: configs.Mapping) -> Settings:
    settings = Settings(first_character(tree.at))

    def take(mapping: configs.Mapping, above: Keys) -> None:
        for name, entry in mapping.effective().items():
            keys = (*above, str(name))
            settings.add(Setting(keys, _content(entry.value), entry_place(entry.key.at, entry.value.at), entry.key.at))
            if isinstance(entry.value, configs.Mapping):
                take(entry.value, keys)

    take(tree, ())
    return settings


def _content(node: configs.Node) -> Content:
    if isinstance(node, configs.Mapping):
        return Opaque.BLOCK
    if isinstance(node, configs.Sequence):
        items = tuple(item.value for item in node.items if isinstance(item, configs.Scalar) and not item.tag)
        return items if len(items) == len(node.items) else Opaque.UNKNOWN
    return Opaque.UNKNOWN if node.tag or "${" in str(node.value) else node.value


def entry_place(key: Location, value: Location) -> Location:
    """A key, with its value if that ends on the same line."""
    if value.end_line != key.line or value.column < key.column:
        return key
    return Location(key.path, key.line, key.column, value.end_line, value.end_column)


def first_character(at: Location) -> Location:
    return Location(at.path, at.line, at.column, at.line, at.column + 1)
