"""jsonargparse's `CLI`, and `LightningCLI`, which is built on it."""

import re
from collections.abc import Collection
from pathlib import Path

from auditor.analysis.domain.choices import choose, or_else
from auditor.analysis.domain.conditions import ALWAYS, Condition, new_condition
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    TRUE,
    Arguments,
    Class,
    Const,
    Container,
    Function,
    Instance,
    Unknown,
    Value,
    options,
    string_of,
)
from auditor.analysis.interpreter.libraries import config_reading, inputs, native
from auditor.analysis.interpreter.libraries.configs import configured, targets, variants
from auditor.analysis.interpreter.libraries.configs import files as config_files
from auditor.analysis.interpreter.libraries.configs.cut_offs import at_most
from auditor.analysis.interpreter.libraries.configs.variants import Variant
from auditor.analysis.interpreter.python import attributes, calls, classes, containers, stubs
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking.state import ProcessState, ThreadState
from auditor.frameworks import config_parsers
from auditor.model.launch import Argument, Launch
from auditor.sources.configs import Mapping, Node, Scalar, read_config
from auditor.sources.configs.composing import flags, trees
from auditor.sources.files.reading import read_text

_TRAINER_COMMANDS = ("fit", "validate", "test", "predict")
_SECTIONS = re.compile(r"^(trainer|fit):", re.MULTILINE)
_TRAINER_KEYS = frozenset({"seed_everything", "trainer", "model", "data", "optimizer", "lr_scheduler", "ckpt_path"})
MOST_CONFIGS_TRIED = 40


def _reader(m: Machine, launch: Launch | None) -> flags.Reader:
    def read(name: Scalar) -> Node | None:
        beside = str(Path(name.at.path).parent / str(name.value))
        file = config_files.locate(m, str(name.value), launch) or config_files.locate(m, beside)
        return config_files.load(m, file, "yaml", config_parsers.JSONARGPARSE, name.at) if file and name.value else None

    return read


def _launched(m: Machine, usual: Node, commands: Collection[str], launches: Collection[Launch]) -> list[Variant]:
    return [
        Variant(
            trees.resolve(flags.parse_flags(launch.arguments, commands, _reader(m, launch), usual)),
            variants.clause_for((word.text for word in launch.arguments), launch),
            launch=launch,
        )
        for launch in launches
    ]


def _words(m: Machine, value: Value) -> list[Argument]:
    texts = [config_reading.text_in(word, None) for word in value.contents()] if isinstance(value, Container) else []
    return [Argument(str(text.value), text.at or m.site.location) for text in texts if text]


@native("fx.lightning_cli_config")
def _lightning_config(m: Machine, arguments: Arguments) -> Value:
    """(args, parser_kwargs)"""
    usual: Node = Mapping((), m.site.location)
    read = _reader(m, None)
    for path in (("default_config_files",), ("fit", "default_config_files")):
        files = arguments.get(1)
        for key in path:
            files = m.read(files.entries, key) if isinstance(files, Container) else MISSING
        for word in _words(m, files):
            usual = flags.add_file(usual, read(Scalar(word.text, word.location)), "fit", _TRAINER_COMMANDS, read)
    given = arguments.get(0)
    if isinstance(given, Container) and given.kind == "dict":
        return configured.converted(m, given, "attributes")
    if isinstance(given, Container) and given.exact:
        tree = flags.parse_flags(_words(m, given), _TRAINER_COMMANDS, read, usual)
        return variants.as_value(m, trees.resolve(tree), [], "attributes")
    found = _launched(m, usual, _TRAINER_COMMANDS, m.launches)
    with config_files.trying(m):
        for file in at_most(m, MOST_CONFIGS_TRIED, _configs_nearby(m), "--config"):
            content = config_files.load(m, file, "yaml", config_parsers.JSONARGPARSE)
            tree = flags.add_file(usual, content, "fit", _TRAINER_COMMANDS, read)
            found.append(Variant(trees.resolve(tree), variants.clause_for(["--config", m.project.relative(file)])))
    return variants.as_value(m, trees.resolve(usual), found, "attributes")


def _configs_nearby(m: Machine) -> list[Path]:
    """The files below the script's folder, or else below the one above, that have the shape of such a config."""

    def fits(file: Path) -> bool:
        if file.suffix not in (".yaml", ".yml") or not _SECTIONS.search(text := read_text(file)):
            return False
        tree = read_config(file, m.project.relative(file))
        keys = {*trees.children(tree)} if isinstance(tree, Mapping) else set()
        return "_target_" not in text and bool(keys) and ("class_path" in text or keys <= _TRAINER_KEYS | {"fit"})

    for folder in m.main.path.parents[:2]:
        files = (file for file in m.project.all_files() if file.is_relative_to(folder))
        if found := list(filter(fits, files)):
            return found
    return []


@native("fx.construct")
def _construct(m: Machine, arguments: Arguments) -> Value:
    """(class, settings, defaults=None, free=False). With `free`, a parameter that is not set is an input."""
    defaults = Arguments(more_keywords=arguments.get(None, "free") == TRUE)
    if isinstance(given := arguments.get(2), Container):
        containers.spread_keywords(m, targets.with_objects(m, given), defaults)
    return targets.construct(m, arguments.get(0), arguments.get(1), defaults)


@native("fx.with_objects")
def _with_objects(m: Machine, arguments: Arguments) -> Value:
    return targets.with_objects(m, arguments.get(0))


@native("fx.section")
def _section(m: Machine, arguments: Arguments) -> Value:
    """(config, key): None where no setting has it."""
    key = string_of(arguments.get(1))
    return m.each(
        arguments.get(0), lambda one: or_else(m.read(one.entries, key), NONE) if isinstance(one, Container) else NONE
    )


@native("fx.any_subclass")
def _any_subclass(m: Machine, arguments: Arguments) -> Value:
    """(base, flag): one of the project's classes below it, as the flag decides."""
    base = stubs.resolve(m, arguments.get(0))
    below = [cls for _, _, cls in m.classes if base in cls.lineage]
    table = containers.new(m, "dict")
    table.entries.values.update((cls.name, cls) for cls in below if not any(cls in other.ancestors for other in below))
    flag = inputs.free_input(m, string_of(arguments.get(1)) or "", "", MISSING)
    return containers.get_item(m, table, flag) if table.entries.values else Unknown()


@native("jsonargparse.CLI", "jsonargparse.auto_cli")
def _cli(m: Machine, arguments: Arguments) -> Value:
    components = or_else(arguments.get(0, "components"), NONE)
    commands = _commands(m, components)
    if not commands:
        return _run(m, components, "")
    for (name, command), when in zip(commands.items(), _exclusive(len(commands)), strict=True):
        # Each command is a run of its own.
        m.refill_budget()
        with m.aside(ThreadState, ProcessState):
            m.path &= when & new_condition(("", f"with the command `{name}`"), default=False)
            _run(m, command, name)
    return Unknown()


def _commands(m: Machine, components: Value) -> dict[str, Value]:
    found: dict[str, Value] = {}
    if components == NONE:
        own = m.frame.scope.module
        found = {one.definition.name: one for one in m.functions.values() if one.scope.slots is own.slots}
        found = {name: one for name, one in found.items() if not name.startswith("_")}
    elif isinstance(components, Container) and components.kind == "dict":
        for key, command in components.entries.values.items():
            inner = _commands(m, command) if isinstance(command, Container) else {"": command}
            found |= {f"{key} {name}".strip(): one for name, one in inner.items() if one not in found.values()}
    elif isinstance(components, Container):
        found = {string_of(attributes.get(m, one, "__name__")) or "": one for one in components.contents()}
    return {name: one for name, one in found.items() if not isinstance(one, Const)}


def _exclusive(count: int) -> list[Condition]:
    """Numbered in binary, since a chain of tests as long as the list would make every condition below it opaque."""
    found = [ALWAYS]
    while len(found) < count:
        bit = new_condition(("", ""))
        found = [when & side for when in found for side in (~bit, bit)]
    return found[:count]


def _run(m: Machine, target: Value, command: str) -> Value:
    words = command.split()
    launches = [launch for launch in m.launches if [word.text for word in launch.arguments[: len(words)]] == words]
    usual = Mapping((), m.site.location)
    settings = variants.as_value(m, usual, _launched(m, usual, (), launches), "attributes")

    def one(callee: Value) -> Value:
        arguments = Arguments(more_keywords=True)
        given = settings.entries.values if isinstance(settings, Container) else {}
        if isinstance(callee, Class) and callee.is_dataclass:
            return _with_flags(m, "", classes.instantiate(m, callee, Arguments()), settings)
        for name, default in callee.defaults.items() if isinstance(callee, Function) else ():
            if isinstance(default, Instance) and default.cls.is_dataclass:
                arguments.keywords[name] = _with_flags(m, f"{name}.", default, given.get(name, MISSING))
        for key, value in given.items():
            arguments.keywords.setdefault(str(key), targets.with_objects(m, value))
        made = targets.call_with(m, callee, arguments)
        if isinstance(callee, Class):
            methods = {name: attributes.get(m, made, name) for name in _public_methods(callee)}
            for method, when in zip(methods.values(), _exclusive(len(methods)), strict=True):
                m.only_if(when, lambda method=method: calls.call(m, method, Arguments(more_keywords=True)))  # type: ignore[misc]
        return made

    return m.each(target, lambda option: one(stubs.resolve(m, option)))


def _public_methods(cls: Class) -> list[str]:
    return [str(name) for name, one in cls.slots.values.items() if isinstance(one, Function) and str(name)[0] != "_"]


def _with_flags(m: Machine, prefix: str, default: Value, settings: Value) -> Value:
    """A dataclass is a group of flags: `--train.max_steps`."""
    if not isinstance(default, Instance):
        return default
    made = classes.blank(m, default.cls)
    for name, value in default.slots.values.items():
        flag = inputs.free_input(m, f"--{prefix}{name}", str(name), value) if isinstance(value, Const) else value
        given = choose(
            (when, one.entries.values.get(name, MISSING) if isinstance(one, Container) else MISSING)
            for when, one in options(settings)
        )
        made.slots.values[name] = or_else(given, flag)
    return made
