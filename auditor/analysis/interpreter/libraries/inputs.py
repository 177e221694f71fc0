"""Free inputs: flags, config values and the parameters of an entry point."""

from auditor.analysis.domain.choices import choose, either, or_else
from auditor.analysis.domain.conditions import LAUNCHED, Condition
from auditor.analysis.domain.values import (
    FALSE,
    MISSING,
    NONE,
    TRUE,
    Arguments,
    Class,
    Const,
    Count,
    Input,
    Instance,
    Module,
    Rank,
    Unknown,
    Value,
    options,
    string_of,
)
from auditor.analysis.interpreter.libraries import native
from auditor.analysis.interpreter.python import attributes, calls, classes, stubs
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.interpreter.tracking import offered_options
from auditor.frameworks.ranks import rank_scope


def free_input(m: Machine, label: str, name: str, default: Value) -> Value:
    if rank_scope(name) == "local":
        alone = default if isinstance(default, Const) else Unknown()
        return choose([(LAUNCHED, Rank("local")), (~LAUNCHED, alone)])
    # A default that is an object, or comes from the launcher, is more than a hint.
    if any(isinstance(option, (Instance, Rank, Count)) for _, option in options(default)):
        return default
    return offered_options.note(m, Unknown(name, input=Input(label, None if default is MISSING else default)))


def on_the_command_line(m: Machine, word: str) -> Condition:
    """When `sys.argv` holds the word. It is a switch like any that a parser offers."""
    switch = m.symbol(("sys.argv", word), word)
    switch.input = Input(word, FALSE)
    return truth(m, switch)


def unread_config() -> Unknown:
    """No word of a command is its content, not even the one after `--config`."""
    return Unknown(input=Input("config", under=lambda launch: None))


def loosen(m: Machine, owner: Instance | Class | Module) -> None:
    """Something that the scan cannot read may have set any of its constants, so they become inputs."""
    owner.slots.hold_settings = True
    lineage = owner.cls.lineage if isinstance(owner, Instance) else []
    for slots in (owner.slots, *(cls.slots for cls in lineage if cls.in_project)):
        for name in list(slots.values):
            value = or_else(m.read(owner.slots, name), m.read(slots, name))
            if isinstance(value, Const) and isinstance(name, str) and not name.startswith("_"):
                owner.slots.values[name] = free_input(m, name, name, value)


@native("fx.add_option")
def _add_option(m: Machine, arguments: Arguments) -> Value:
    """`add_argument`, with the namespace first."""
    flags = [flag for value in arguments.positional[1:] if (flag := string_of(value))]
    if not flags:
        return NONE
    flag = next((flag for flag in flags if flag.startswith("--")), flags[0])
    name = string_of(arguments.get(None, "dest")) or flag.lstrip("-").replace("-", "_")
    action = string_of(arguments.get(None, "action"))
    required = not flag.startswith("-") or arguments.get(None, "required") == TRUE
    implied = FALSE if action == "store_true" else TRUE if action == "store_false" else MISSING if required else NONE
    default = or_else(arguments.keywords.get("default", MISSING), implied)
    if action == "store_false":
        given = truth(m, free_input(m, flag, name, FALSE))
        value = choose([(given, FALSE), (~given, default)])
    else:
        value = free_input(m, flag, name, default)
    attributes.put(m, arguments.get(0), name, value)
    return NONE


@native("fx.set_default")
def _set_default(m: Machine, arguments: Arguments) -> Value:
    """(namespace, name, value). A subcommand's function is kept beside those of the other subcommands."""
    namespace, name, value = arguments.get(0), string_of(arguments.get(1)), arguments.get(2)
    if name and isinstance(namespace, Instance):
        old = m.read(namespace.slots, name)
        if isinstance(old, Unknown) and old.input:
            old.input = Input(old.input.label, value)
        elif isinstance(value, Const):
            attributes.put(m, namespace, name, free_input(m, name, name, value))
        else:
            attributes.put(m, namespace, name, value if old is MISSING else either([old, value]))
    return NONE


@native("fx.free_input")
def _free_input(m: Machine, arguments: Arguments) -> Value:
    return Unknown(input=Input(string_of(arguments.get(0)) or ""))


@native("fx.parsed")
def _parsed(m: Machine, arguments: Arguments) -> Value:
    """What a command-line library makes of a dataclass or a function."""

    def parse(target: Value) -> Value:
        target = stubs.resolve(m, target)
        if isinstance(target, Class):
            return classes.instantiate(m, target, Arguments(more_keywords=True), parsed=True)
        return calls.call(m, target, Arguments(more_keywords=True))

    return m.each(arguments.get(0), parse)


@native("tomllib.load", "toml.load")
def _config(m: Machine, arguments: Arguments) -> Value:
    return unread_config()
