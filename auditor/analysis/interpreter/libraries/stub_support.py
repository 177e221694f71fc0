"""What stubs need in order to be stubs: registration, versions, hooks."""

from packaging.version import Version

from auditor.analysis.domain.choices import choose, or_else
from auditor.analysis.domain.values import (
    NONE,
    Arguments,
    Bound,
    Const,
    Container,
    External,
    Instance,
    Text,
    Unknown,
    Value,
    sequence,
    string_of,
)
from auditor.analysis.interpreter.libraries import cuda, native
from auditor.analysis.interpreter.python import attributes, calls, containers, stubs
from auditor.analysis.interpreter.python.machine import Machine


@native("fx.stands_for")
def _stands_for(m: Machine, arguments: Arguments) -> Value:
    return Bound(External("fx.register"), sequence("tuple", arguments.positional))


@native("fx.register")
def _register(m: Machine, arguments: Arguments) -> Value:
    globs, definition = arguments.positional
    assert isinstance(globs, Container)
    for glob in globs.contents():
        stubs.register(m, string_of(glob) or "", definition)
    return definition


@native("fx.unknown")
def _unknown(m: Machine, arguments: Arguments) -> Value:
    return Unknown(string_of(arguments.get(0)) or "")


@native("fx.here")
def _here(m: Machine, arguments: Arguments) -> Value:
    """The place of the project's call, or of one of its keywords, for an event that happens later."""
    return Const("here", m.site.argument(string_of(arguments.get(0)) or "") or m.site.location)


@native("fx.known")
def _known(m: Machine, arguments: Arguments) -> Value:
    """(value, otherwise=None): the value, or an input's default, wherever that is a constant or an object."""

    def one(value: Value) -> Value:
        if not isinstance(value, Unknown):
            return value
        otherwise = or_else(arguments.get(1), NONE)
        if value.input and isinstance(value.input.default, Const):
            left = cuda.left_at_default(m, value)
            return choose([(left, value.input.default), (~left, otherwise)])
        return otherwise

    return m.each(arguments.get(0), one)


@native("fx.spelled")
def _spelled(m: Machine, arguments: Arguments) -> Value:
    """(text, otherwise): as much of a string as the code spells out, so that the rest passes no test by chance."""

    def one(value: Value) -> Value:
        if isinstance(value, Const):
            return value
        spelled = "".join(string_of(part) or "" for part in value.parts) if isinstance(value, Text) else ""
        return Const(spelled) if spelled else arguments.get(1)

    return m.each(arguments.get(0), one)


@native("fx.at_least")
def _at_least(m: Machine, arguments: Arguments) -> Value:
    """(package, release)"""
    package, release = (string_of(argument) or "" for argument in arguments.positional)
    return Const(Version(Version(m.versions[package].version).base_version) >= Version(release))


@native("fx.hook")
def _hook(m: Machine, arguments: Arguments) -> Value:
    """(owner, name, *arguments): calls the method if the owner's class is known to have it."""
    name, rest = string_of(arguments.get(1)) or "", arguments.skip(2)

    def run(owner: Value) -> Value:
        method = attributes.defined(m, owner, name) if isinstance(owner, Instance) else None
        return calls.call(m, method, rest) if method else NONE

    return m.each(arguments.get(0), run)


@native("fx.by_version")
def _by_version(m: Machine, arguments: Arguments) -> Value:
    """(package, function, *arguments): what happens in this call happens only in the assumed release."""
    with m.inside("version", string_of(arguments.get(0)) or ""):
        return calls.call(m, arguments.get(1), arguments.skip(2))


@native("fx.listed")
def _listed(m: Machine, arguments: Arguments) -> Value:
    """An argument that may be one object, several or None, as a new list."""
    made = containers.new(m, "list")

    def add(value: Value) -> Value:
        if isinstance(value, Container):
            containers.extend(m, made, value)
        elif value != NONE:
            containers.append(m, made, value)
        return NONE

    m.each(arguments.get(0), add)
    return made


@native("fx.is_dict")
def _is_dict(m: Machine, arguments: Arguments) -> Value:
    """Unlike `isinstance`, false for a value that is not known."""
    return m.each(arguments.get(0), lambda value: Const(isinstance(value, Container) and value.kind == "dict"))
