"""A call that builds a model, and the integers in its arguments, configs and defaults."""

from __future__ import annotations

import copy
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping, MutableSequence
from dataclasses import fields, is_dataclass
from functools import cached_property, partial
from itertools import chain
from types import CellType, FunctionType
from typing import Any, NamedTuple

from ...tracing.frames import instance_dict

Path = tuple[Any, ...]
_DEEPEST = 8
# A longer collection is data, such as a vocabulary.
_LONGEST = 512
_LARGEST = 1 << 20
# A list of widths on a command line, such as "4096-4096-256".
_SPELLED_LIST = re.compile(r"\d{1,7}(?:(?:[-_x ]|, ?)\d{1,7}){1,15}")
_WIDTH = re.compile(r"(\d{3,})")


class Setting(NamedTuple):
    """The places that have one name and one value, as when each layer has a config of its own."""

    name: str
    # For a list of configs, its length.
    value: int
    paths: tuple[Path, ...]


# New values by path. An integer for a list cuts it to that length.
Edits = dict[Path, Any]


class Call:
    def __init__(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.target = target
        is_class = isinstance(target, type)
        declared = list(inspect.signature(target.__init__ if is_class else target).parameters.values())[is_class:]
        names = [each.name for each in declared if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self._positional = [*names, *range(len(names), len(args))][: len(args)]
        self._keywords = list(kwargs)
        defaults = {each.name: each.default for each in declared if each.default is not each.empty}
        self._values: dict[Any, Any] = {**defaults, **dict(zip(self._positional, args, strict=True)), **kwargs}
        self.parts = dict(_walk(self._values, (), set()))

    @property
    def takes_modules(self) -> bool:
        modules = [part for part in self.parts.values() if isinstance(part, sys.modules["torch"].nn.Module)]
        return any(True for module in modules for _ in module.parameters())

    @property
    def key(self) -> object:
        """The same for two calls that build models of one shape."""
        plain = tuple((path, part) for path, part in self.parts.items() if isinstance(part, (int, float, str)))
        return self.target, plain

    @cached_property
    def settings(self) -> list[Setting]:
        places: dict[tuple[str, int], list[Path]] = {}
        for path, part in self.parts.items():
            value = len(part) if is_list(part) and all(map(_is_config, part)) else part
            if type(value) is int and 2 <= value <= _LARGEST:
                places.setdefault((_name_of(path), value), []).append(path)
        return [Setting(name, value, tuple(paths)) for (name, value), paths in places.items()]

    def arguments(self, edits: Edits) -> tuple[list[Any], dict[str, Any]]:
        """Configs are changed in place, so that what the job reads from them later agrees with the model."""
        return self._arguments(self._values, edits)

    def try_with(self, edits: Edits) -> Any:
        """Builds from a copy, since a constructor may write to its config."""
        args, kwargs = self._arguments(copy.deepcopy(self._values, dict(self._shared)), edits)
        return self.target(*args, **kwargs)

    @cached_property
    def _shared(self) -> dict[int, Any]:
        """What holds no setting, such as an open file, which could not be copied."""
        holders = {path[:end] for each in self.settings for path in each.paths for end in range(1, len(path))}
        copied = {id(part): part for path, part in self.parts.items() if path in holders or is_list(part)}
        objects = [part for part in copied.values() if not is_list(part) and not isinstance(part, Mapping)]
        private = [value for part in objects for value in instance_dict(part).values()]
        return {id(part): part for part in (*self.parts.values(), *private) if id(part) not in copied}

    def _arguments(self, values: dict[Any, Any], edits: Edits) -> tuple[list[Any], dict[str, Any]]:
        # A list is cut after its items are changed.
        for path in sorted(edits, key=len, reverse=True):
            _put(values, path, edits[path])
        named = [name for name in chain(self._keywords, (path[0] for path in edits)) if name not in self._positional]
        return [values[name] for name in self._positional], {name: values[name] for name in named}


def is_list(value: Any) -> bool:
    return type(value) is tuple or isinstance(value, MutableSequence)


def _name_of(path: Path) -> str:
    """The items of a list go by its name."""
    return next((key for key in reversed(path) if isinstance(key, str)), "args")


def _is_config(value: Any) -> bool:
    return not is_list(value) and not isinstance(value, (str, FunctionType)) and bool(_children(value))


def _children(value: Any) -> dict[Any, Any]:
    if type(value) is str:
        pieces = _WIDTH.split(value) if _SPELLED_LIST.fullmatch(value) else []
        return {place: int(pieces[place]) for place in range(1, len(pieces), 2)}
    if isinstance(value, FunctionType):
        cells = dict(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
        held = _readable(cells, lambda name: cells[name].cell_contents)
        return {name: part for name, part in held.items() if type(part) is int}
    if isinstance(value, (type, sys.modules["torch"].nn.Module)) or inspect.isroutine(value) or inspect.ismodule(value):
        return {}
    if is_list(value) or isinstance(value, MutableMapping):
        keys = value.keys() if isinstance(value, Mapping) else range(len(value))
        return _readable(keys, value.__getitem__) if len(value) <= _LONGEST else {}
    if is_dataclass(value):
        return {**_readable((each.name for each in fields(value)), partial(getattr, value)), **instance_dict(value)}
    return {} if callable(value) else {name: part for name, part in instance_dict(value).items() if name[:1] != "_"}


def _readable(keys: Any, read: Callable[[Any], Any]) -> dict[Any, Any]:
    found = {}
    for key in keys:
        try:
            found[key] = read(key)
        except Exception:
            # An OmegaConf value may be missing, or refer to one that is.
            continue
    return found


def _walk(value: Any, path: Path, seen: set[int]) -> Iterator[tuple[Path, Any]]:
    for key, part in _children(value).items():
        yield (*path, key), part
        # A shared tuple, string or closure is replaced in each place, and anything else is changed once.
        if len(path) < _DEEPEST and (id(part) not in seen or type(part) in (tuple, str, FunctionType)):
            seen.add(id(part))
            yield from _walk(part, (*path, key), seen)


def _put(holder: Any, path: Path, new: Any) -> Any:
    """Returns the holder, which is a new one only if it is a tuple, a string or a closure."""
    key = path[0]
    if type(holder) is str:
        return "".join(str(new) if place == key else piece for place, piece in enumerate(_WIDTH.split(holder)))
    if isinstance(holder, FunctionType):
        return _with_cell(holder, key, new)
    is_indexed = is_list(holder) or isinstance(holder, Mapping)
    old = holder[key] if is_indexed else getattr(holder, key)
    if len(path) > 1:
        new = _put(old, path[1:], new)
    elif is_list(old):
        new = old[:new] if isinstance(new, int) else new
    if new is old:
        return holder
    if type(holder) is tuple:
        return (*holder[:key], new, *holder[key + 1 :])
    if is_indexed:
        holder[key] = new
    else:
        object.__setattr__(holder, key, new)
    return holder


def _with_cell(function: FunctionType, name: str, new: int) -> FunctionType:
    """A config may hold a function, such as one that initialises a weight, that has captured a size."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)) | {name: CellType(new)}
    other = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, tuple(cells.values()))
    other.__kwdefaults__ = function.__kwdefaults__
    return other
