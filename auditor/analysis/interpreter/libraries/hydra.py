"""Hydra: the config that a job's main function is given, and the objects that it names."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct

from auditor.analysis.domain.values import NONE, Arguments, Const, Container, Unknown, Value, string_of
from auditor.analysis.interpreter.libraries import config_reading, native, omegaconf
from auditor.analysis.interpreter.libraries.configs import configured, targets, variants
from auditor.analysis.interpreter.libraries.configs import files as config_files
from auditor.analysis.interpreter.libraries.configs.cut_offs import at_most
from auditor.analysis.interpreter.libraries.configs.variants import Variant
from auditor.analysis.interpreter.python import dynamic_names
from auditor.analysis.interpreter.python.machine import Machine
from auditor.frameworks import config_parsers, conventions
from auditor.model.finding import Location
from auditor.model.launch import Argument, Launch
from auditor.sources.configs import Entry, Mapping, Node, Scalar, Sequence
from auditor.sources.configs.composing import overrides, trees
from auditor.sources.configs.composing.folders import ConfigFolders
from auditor.sources.configs.composing.hydra import Composition, Document, compose
from auditor.sources.files.reading import absolute
from auditor.sources.launch.words import UNKNOWN

MOST_OPTIONS_TRIED = 40
MOST_LAUNCHES = 60
_FLAGS = {"-cp": "--config-path", "-cn": "--config-name", "-cd": "--config-dir"}


class _Hydra(Struct):
    # What `ConfigStore.store` was given, by group and name.
    stored: dict[str, Document] = {}
    # What `initialize` made the search path.
    folder: Path | None = None
    sources: dict[tuple[Path, ...], ConfigFolders] = {}


@native("hydra.utils.instantiate", "hydra.utils.call", "hydra_zen.instantiate")
def _instantiate(m: Machine, arguments: Arguments) -> Value:
    rest = Arguments(arguments.positional[1:], dict(arguments.keywords), arguments.rest, arguments.more_keywords)
    config = arguments.positional[0] if arguments.positional else rest.keywords.pop("config", Unknown())
    return targets.instantiate(m, config, rest)


@native(*(f"hydra.utils.get_{what}" for what in ("class", "method", "object", "static_method")))
def _get_object(m: Machine, arguments: Arguments) -> Value:
    return dynamic_names.locate(m, arguments.get(0, "path"))


@native("hydra.utils.to_absolute_path")
def _to_absolute_path(m: Machine, arguments: Arguments) -> Value:
    return arguments.get(0, "path")


@native("fx.hydra_folder")
def _folder(m: Machine, arguments: Arguments) -> Value:
    """(config_path), which is relative to the file that names it."""
    path = config_reading.text_in(arguments.get(0), None)
    return Const(str(absolute((m.project.root / m.site.path).parent / (string_of(path or NONE) or ""))))


@native("fx.hydra_initialize")
def _initialize(m: Machine, arguments: Arguments) -> Value:
    """(folder)"""
    m.state(_Hydra).folder = Path(string_of(arguments.get(0)) or "")
    return NONE


@native("fx.hydra_store")
def _store(m: Machine, arguments: Arguments) -> Value:
    """(name, node, group, package)"""
    name, group, package = (string_of(arguments.get(index)) for index in (0, 2, 3))
    tree = _as_tree(m.each(arguments.get(1), lambda node: omegaconf.as_config(m, node)), m.site.location)
    m.state(_Hydra).stored[f"{group}/{name}" if group else f"{name}"] = Document(tree, package)
    return NONE


def _as_tree(value: Value, at: Location) -> Node:
    if isinstance(value, Unknown) and value.input and value.input.default:
        value = value.input.default
    if isinstance(value, Container) and value.kind == "dict":
        entries = value.entries.values.items()
        return Mapping(tuple(Entry(Scalar(str(key), at), _as_tree(held, at)) for key, held in entries), at)
    if isinstance(value, Container):
        return Sequence(tuple(_as_tree(item, at) for item in value.contents()), at)
    return Scalar(value.value, value.at or at) if isinstance(value, Const) else Scalar(trees.MANDATORY, at)


@native("hydra.compose", "hydra.experimental.compose")
def _compose(m: Machine, arguments: Arguments) -> Value:
    name, given = config_reading.text_in(arguments.get(0, "config_name"), None), arguments.get(1, "overrides")
    texts = [config_reading.text_in(word, None) for word in given.contents()] if isinstance(given, Container) else []
    words = [Argument(str(text.value), text.at or m.site.location) for text in texts if text]
    composed = _composed(m, [m.state(_Hydra).folder or m.main.path.parent], string_of(name or NONE), words)
    return _as_value(m, composed, [])


@native("fx.hydra_config")
def _config(m: Machine, arguments: Arguments) -> Value:
    """(folder, config_name): what `hydra.main` passes, under every option and launch command."""
    folder = Path(string_of(arguments.get(0)) or "")
    name = string_of(config_reading.text_in(arguments.get(1), None) or NONE)
    if name is None and folder.suffix in (".yaml", ".yml"):  # before Hydra 1.0
        folder, name = folder.parent, folder.name
    usual = _composed(m, [folder], name, [])
    followed = at_most(m, MOST_LAUNCHES, m.launches, m.main.shown)
    found = [variant for launch in followed for variant in _launched(m, folder, name, launch)]
    found += (Variant(None, "", launch=launch) for launch in m.launches[len(followed) :])
    with config_files.trying(m):
        if usual:
            found += _other_options(m, folder, name, usual)
        elif name is None and folder != m.main.path.parent:
            found += _any_config(m, folder)
    return _as_value(m, usual, found)


def _other_options(m: Machine, folder: Path, name: str | None, usual: Composition) -> Iterator[Variant]:
    added = {f"+{group}": (group, None) for group in conventions.ADDED_CONFIG_GROUPS if group not in usual.choices}
    for key, (group, current) in (usual.choices | added).items():
        offered = _source(m, [folder]).options(group) if group.partition("/")[0] != "hydra" else ()
        others = [f"{key}={option}" for option in offered if option != _without_suffix(current or "")]
        for word in at_most(m, MOST_OPTIONS_TRIED, others, group):
            if other := _composed(m, [folder], name, [Argument(word, m.site.location)]):
                yield Variant(other.tree, variants.clause_for([word]), key)


def _any_config(m: Machine, folder: Path) -> Iterator[Variant]:
    """A script that names no config takes any of those in its folder."""
    names = [option for option in _source(m, [folder]).options("") if "/" not in option]
    for name in at_most(m, MOST_OPTIONS_TRIED, names, "--config-name"):
        if other := _composed(m, [folder], name, []):
            yield Variant(other.tree, variants.clause_for(["--config-name", name]))


def _without_suffix(name: str) -> str:
    return re.sub(r"\.ya?ml$", "", name)


def _launched(m: Machine, folder: Path, name: str | None, launch: Launch) -> list[Variant]:
    flags: dict[str, str] = {}
    words: list[Argument] = []
    remaining = iter(launch.arguments)
    for word in remaining:
        flag, equals, text = word.text.partition("=")
        if (flag := _FLAGS.get(flag, flag)) in _FLAGS.values():
            flags[flag] = text if equals else next(remaining, word).text
        else:
            words.append(word)
    if any(UNKNOWN in text for text in flags.values()):
        return [Variant(None, "", launch=launch)]
    folders = [absolute(m.main.path.parent / flags["--config-path"]) if "--config-path" in flags else folder]
    if "--config-dir" in flags:
        folders.append(absolute(m.project.root / (launch.folder or "") / flags["--config-dir"]))
    is_sweep = any(word.text in ("-m", "--multirun") for word in words)
    found = []
    for run in overrides.sweep(words) if is_sweep else [words]:
        composed = _composed(m, folders, flags.get("--config-name", name), run)
        written = [
            *(f"{flag} {text}" for flag, text in flags.items()),
            *(one.written for one in overrides.parse_overrides(run)),
        ]
        found.append(Variant(composed.tree if composed else None, variants.clause_for(written, launch), launch=launch))
    return found


def _source(m: Machine, folders: list[Path]) -> ConfigFolders:
    state, key = m.state(_Hydra), tuple(folders)
    if key not in state.sources:
        files = [str(file) for file in m.project.all_files() if file.suffix == ".yaml"]
        read = partial(config_files.load, m, syntax="yaml", parser=config_parsers.HYDRA)
        state.sources[key] = ConfigFolders(m.project.root, folders, files, state.stored, read)
    return state.sources[key]


def _composed(m: Machine, folders: list[Path], name: str | None, words: list[Argument]) -> Composition | None:
    """None without the primary config, since then nothing is known of what the job will be given."""
    source = _source(m, folders)
    if name is None or source.load(_without_suffix(name)) is None:
        return None
    composed = compose(source, name, overrides.parse_overrides(words))
    if composed.limit:
        m.limits[f"{composed.limit}, so some were left out"] = None
    return composed


def _as_value(m: Machine, usual: Composition | None, found: list[Variant]) -> Value:
    config = variants.as_value(m, usual.tree if usual else None, found, "omegaconf")
    if usual and usual.absent and isinstance(config, configured.Configured):
        configured.loosen(m, config, more_keys=True)
    return config
