"""Dicts and lists that hold a job's configuration. Their values are inputs, and OmegaConf's are read as attributes."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Literal

from auditor.analysis.domain.choices import choose, may_be_missing, or_else, when_equal
from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    Arguments,
    Bound,
    Const,
    Container,
    External,
    Instance,
    Method,
    Slots,
    Unknown,
    Value,
    options,
    string_of,
)
from auditor.analysis.interpreter.libraries import inputs
from auditor.analysis.interpreter.python import containers
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.timeline.events.config import UnreadConfigMerged
from auditor.model.finding import Location
from auditor.sources.configs.composing.trees import keys_of

# How its entries are read: as items only, or as attributes too. Unlike other such wrappers, OmegaConf's are no dicts.
Flavour = Literal["plain", "attributes", "omegaconf"]

DEEPEST = 12
MOST_WALKED = 100
MOST_VALUES = 50_000
# The slot of an input that holds the path which its `${...}` refers to.
REFERENCE = ("reference", None)
_CLASS_PATH = re.compile(r"\w+(\.\w+)*[.:][A-Z]\w*")
_DICT_METHODS = frozenset({"pop", "update", "setdefault", "clear"})
_OWN_METHODS = frozenset(
    {"get", "copy", "clone", "to_dict", "merge_with", "merge_from_file", "merge_from_list", "merge_from_other_cfg"}
)


@dataclass(eq=False, repr=False, slots=True)
class Configured(Container):
    flavour: Flavour = "plain"
    # The keys that lead to it, as a command line writes them: `model.net`.
    label: str = ""

    def label_of(self, key: Hashable) -> str:
        return f"{self.label}.{key}" if self.label else str(key)

    @property
    def type_names(self) -> tuple[str, ...] | None:
        """What `isinstance` says that it is, where that differs from a dict or a list."""
        if self.flavour != "omegaconf":
            return None
        own = ("DictConfig", "Mapping", "MutableMapping") if self.kind == "dict" else ("ListConfig", "Sequence")
        return (*own, "Container", "BaseContainer", "Iterable")


def new(m: Machine, kind: Literal["dict", "list"], flavour: Flavour, label: str, at: Location | None) -> Configured:
    return Configured(kind, entries=Slots(m.path), made_at=at or m.site.location, flavour=flavour, label=label)


def has_attributes(value: Value) -> bool:
    return isinstance(value, Configured) and value.kind == "dict" and value.flavour != "plain"


def setting(m: Machine, label: str, value: Const) -> Value:
    """A name of code is followed as it is written. Any other value may be overridden."""
    name = label.rpartition(".")[2]
    is_reserved = name in ("class_path", "subcommand") or (name.startswith("_") and name.endswith("_"))
    if is_reserved or _CLASS_PATH.fullmatch(string_of(value) or ""):
        return value
    return inputs.free_input(m, label, name, value)


def is_walked_whole(iterable: Value) -> bool:
    """A loop over a config's keys copies or builds each, so it is unrolled even if there are many."""
    config = iterable.parent if isinstance(iterable, Container) and iterable.kind != "dict" else iterable
    return isinstance(config, Configured) and config.kind == "dict" and len(config.entries.values) <= MOST_WALKED


def attribute(m: Machine, config: Configured, name: str) -> Value:
    if config.kind == "dict" and name in ("keys", "values", "items"):
        return Bound(Bound(External("fx.config_view"), config), Const(name))
    if config.kind == "dict" and name not in _DICT_METHODS:
        if has_attributes(config) and (name in config.entries.values or name not in _OWN_METHODS):
            return config if name == "__dict__" else entry(m, config, name, MISSING)
        if name in _OWN_METHODS:
            return Bound(External(f"fx.config_{name}"), config)
    return Method(config, name)


def entry(m: Machine, config: Configured, key: Hashable, default: Value) -> Value:
    """A key that no file sets may still be given on the command line."""
    value = m.read(config.entries, key)
    if not may_be_missing(value):
        return value
    if default is MISSING and value is not MISSING and config.exact:
        return choose((when, option) for when, option in options(value) if option is not MISSING)
    if default is not MISSING and (value is not MISSING or not isinstance(default, Const)) and config.exact:
        return or_else(value, default)
    made = m.symbol((config, key, default))
    if not made.slots.values:
        hint = default if isinstance(default, Const) else MISSING
        made.slots.values[None] = inputs.free_input(m, config.label_of(key), str(key), hint)
    return or_else(value, made.slots.values[None])


def has(m: Machine, config: Configured, name: str) -> Condition:
    value = m.read(config.entries, name)
    is_known = config.exact and value is not MISSING
    present = ~when_equal(value, MISSING)
    return present if is_known else present | ~when_equal(_given(m, entry(m, config, name, NONE)), NONE)


def _given(m: Machine, value: Value) -> Value:
    is_set = truth(m, value)
    return choose([(is_set, value), (~is_set, NONE)])


def select(m: Machine, value: Value, dotted: str, default: Value) -> Value:
    keys = keys_of(dotted)
    if not keys:
        return value
    first, rest = str(keys[0]), ".".join(map(str, keys[1:]))

    def step(one: Value) -> Value:
        if isinstance(one, Configured) and one.kind == "dict":
            if rest and m.read(one.entries, first) is MISSING:
                return entry(m, one, dotted, default)
            found = entry(m, one, first, NONE if rest else default)
        elif isinstance(one, Const):
            return default
        else:
            found = containers.get_item(m, one, Const(int(first) if first.isdecimal() else first))
        return select(m, found, rest, default)

    return m.each(value, step)


def is_a_tree(value: Value) -> bool:
    """Whether it can be walked: it does not hold itself, and holds no more than a config does."""
    pending = [(value, 0)]
    for _ in range(MOST_VALUES):
        if not pending:
            return True
        held, depth = pending.pop()
        if depth > 2 * DEEPEST:
            break
        inside = (inner for _, one in options(held) for inner in _inside(one))
        pending += ((inner, depth + 1) for inner in inside)
    return False


def _inside(value: Value) -> Iterable[Value]:
    if isinstance(value, Instance) and any(cls.is_dataclass for cls in value.cls.lineage):
        return value.slots.values.values()
    return value.contents() if isinstance(value, Container) else ()


def converted(m: Machine, value: Value, flavour: Flavour, label: str = "", depth: int = DEEPEST) -> Value:
    """A deep copy. What Python itself had put in a dict or dataclass becomes a default."""
    if depth == DEEPEST and not is_a_tree(value):
        return Unknown()

    def one(option: Value) -> Value:
        if isinstance(option, Instance) and any(cls.is_dataclass for cls in option.cls.lineage):
            option = Container("dict", entries=option.slots)
        if not isinstance(option, Container) or not depth:
            return option
        made = new(m, "dict" if option.kind == "dict" else "list", flavour, label, option.made_at)
        made.label = getattr(option, "label", "") or label
        made.exact = option.exact
        made.items = [(when, converted(m, item, flavour, made.label, depth - 1)) for when, item in option.items]
        for key in list(option.entries.values):
            held = converted(m, m.read(option.entries, key), flavour, made.label_of(key), depth - 1)
            is_python = isinstance(held, Const) and not isinstance(option, Configured)
            made.entries.values[key] = (
                setting(m, made.label_of(key), held) if is_python and isinstance(held, Const) else held
            )
        return made

    return choose((when, one(option)) for when, option in options(value))


def merge_into(m: Machine, target: Configured, source: Value, depth: int = DEEPEST) -> None:
    if depth == DEEPEST and not is_a_tree(source):
        source = Unknown()

    def one(over: Value) -> Value:
        if not isinstance(over, Container) or over.kind != "dict":
            if over != NONE:
                loosen(m, target, more_keys=True)
                m.emit(UnreadConfigMerged(m.now(), inputs_in(target)))
            return NONE
        target.exact &= over.exact
        for key in list(over.entries.values):
            m.each(m.read(over.entries, key), lambda value, key=key: _merge_entry(m, target, key, value, depth))  # type: ignore[misc]
        return NONE

    m.each(source, one)


def _merge_entry(m: Machine, target: Configured, key: Hashable, value: Value, depth: int) -> Value:
    def onto(old: Value) -> Value:
        if isinstance(old, Configured) and old.kind == "dict" and isinstance(value, Container) and value.kind == "dict":
            merge_into(m, old, value, depth - 1)
        else:
            m.write(target.entries, key, converted(m, value, target.flavour, target.label_of(key)))
        return NONE

    return m.each(m.read(target.entries, key), onto) if value is not MISSING and depth else NONE


def loosen(m: Machine, config: Configured, *, more_keys: bool, depth: int = DEEPEST) -> None:
    """Something that the scan cannot read is merged in, so no constant in it is certain."""
    config.exact &= not more_keys or config.kind != "dict"
    depth = 0 if depth == DEEPEST and not is_a_tree(config) else depth
    for key, value in list(config.entries.values.items()):
        if isinstance(value, Const):
            config.entries.values[key] = setting(m, config.label_of(key), value)
        for _, inner in options(value):
            if isinstance(inner, Configured) and depth:
                inner.label = inner.label or config.label_of(key)
                loosen(m, inner, more_keys=more_keys, depth=depth - 1)


def inputs_in(config: Configured) -> list[Unknown]:
    values: list[Value] = [config] if is_a_tree(config) else []
    for value in values:
        values += (one for inner in _inside(value) for _, one in options(inner))
    return [value for value in values if isinstance(value, Unknown) and value.input]


def link(m: Machine, root: Configured, config: Configured | None = None, depth: int = DEEPEST) -> None:
    """After a merge, a reference may lead to another file's value."""
    config = config or root
    for key, value in list(config.entries.values.items()):
        if isinstance(value, Unknown) and (path := string_of(value.slots.values.get(REFERENCE, NONE))):
            if isinstance(found := _found(m, root, path), Unknown) and found.input and found.input.default:
                found = Unknown(found.name, input=found.input, slots=value.slots, tests=found.tests)
            config.entries.values[key] = or_else(found, value)
        elif isinstance(value, Configured) and depth:
            link(m, root, value, depth - 1)


def _found(m: Machine, value: Value, path: str) -> Value:
    for key in keys_of(path):
        value = m.read(value.entries, key) if isinstance(value, Configured) else MISSING
    return value


class _ConfiguredSite(Site):
    given: dict[str, Location]

    def argument(self, keyword: str) -> Location | None:
        return super().argument(keyword) or self.given.get(keyword)


def site_with(site: Site, arguments: Arguments, also: dict[str, Location] | None = None) -> Site:
    """The site of a call, which also knows where a config gives each keyword."""
    made = _ConfiguredSite(site.path, site.node)
    made.given = dict(places(arguments)) | (also or {})
    return made


def places(arguments: Arguments) -> tuple[tuple[str, Location], ...]:
    """Where a config file gives each keyword its value, for those that only one place does."""
    found: list[tuple[str, Location]] = []
    for name, value in arguments.keywords.items():
        written = {at for _, option in options(value) if (at := _written_at(option))}
        found += [(name, place) for place in written if len(written) == 1 and not _is_python(place)]
    return tuple(found)


def is_from_a_file(value: Value) -> bool:
    return isinstance(value, Const) and value.at is not None and not _is_python(value.at)


def _is_python(at: Location) -> bool:
    return at.path.endswith((".py", ".ipynb"))


def _written_at(value: Value) -> Location | None:
    if isinstance(value, Unknown) and value.input and value.input.default:
        value = value.input.default
    return value.at if isinstance(value, Const) else value.made_at if isinstance(value, Configured) else None
