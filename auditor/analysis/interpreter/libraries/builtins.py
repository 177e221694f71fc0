"""Python's builtins, and the parts of its library that shape objects."""

from pathlib import Path
from typing import Literal

from auditor.analysis.domain import texts
from auditor.analysis.domain.choices import boolean, choose, or_else, when_equal
from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition, any_of, certain
from auditor.analysis.domain.model_parts import is_model
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    Arguments,
    Class,
    Const,
    Container,
    Count,
    Decorated,
    DefaultIndex,
    Device,
    External,
    Function,
    Instance,
    Module,
    Rank,
    Slots,
    Super,
    Text,
    Unknown,
    Value,
    is_tensor,
    may_have_graph,
    options,
    string_of,
)
from auditor.analysis.interpreter.libraries import Native, inputs, native
from auditor.analysis.interpreter.libraries.configs import configured
from auditor.analysis.interpreter.python import (
    attributes,
    classes,
    containers,
    dynamic_names,
    statements,
    stubs,
)
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import truth
from auditor.analysis.interpreter.tracking import tensors
from auditor.sources.files.reading import absolute


def _converter(convert: type[int] | type[float]) -> Native:
    def one(value: Value) -> Value:
        if isinstance(value, Const) and value.value is not None:
            try:
                return Const(convert(value.value))
            except (ValueError, OverflowError):
                return Unknown()
        # What the scan knows nothing of may be a loss, which `float` cuts from its graph.
        is_plain = isinstance(value, Unknown) and not value.sources and (convert is int or value.input is not None)
        keeps = isinstance(value, (Rank, Count, DefaultIndex)) or is_plain
        return Const(0) if value is MISSING else value if keeps and not is_tensor(value) else Unknown()

    return lambda m, arguments: m.each(arguments.get(0), one)


native("builtins.int")(_converter(int))
native("builtins.float")(_converter(float))


@native("builtins.bool")
def _bool(m: Machine, arguments: Arguments) -> Value:
    return boolean(truth(m, arguments.get(0)))


@native("builtins.str", "os.fspath", "os.path.expanduser", "os.path.abspath", "os.path.realpath")
def _str(m: Machine, arguments: Arguments) -> Value:
    def one(value: Value) -> Value:
        return value if isinstance(value, Unknown) and not value.sources else texts.join([value])

    return m.each(arguments.get(0), one)


@native("os.path.join", "pathlib.Path")
def _join(m: Machine, arguments: Arguments) -> Value:
    if len(arguments.positional) == 1:
        return _str(m, arguments)
    return texts.join([part for value in arguments.positional for part in (Const("/"), value)][1:])


@native("os.path.dirname")
def _dirname(m: Machine, arguments: Arguments) -> Value:
    return texts.join([arguments.get(0), Const("/..")])


@native("sys.path.append", "sys.path.insert")
def _extend_path(m: Machine, arguments: Arguments) -> Value:
    folder = string_of(texts.join(arguments.positional[-1:]))
    if folder and "\0" not in folder:
        m.importer.add_folder(absolute(m.main.path.parent / Path(folder)))
    return NONE


@native("typing.cast")
def _cast(m: Machine, arguments: Arguments) -> Value:
    return arguments.get(1)


@native("builtins.print", "builtins.repr")
def _nothing(m: Machine, arguments: Arguments) -> Value:
    return Unknown()


@native("builtins.exit", "builtins.quit", "sys.exit", "os._exit")
def _exit(m: Machine, arguments: Arguments) -> Value:
    statements.end_path(m)
    return NONE


@native("builtins.super")
def _super(m: Machine, arguments: Arguments) -> Value:
    scope = m.frame.scope.parent
    while scope and not scope.defines:
        scope = scope.parent
    named = arguments.get(0)
    cls = named if isinstance(named, Class) else scope.defines if scope else None
    receiver = or_else(arguments.get(1), m.frame.receiver or Unknown())
    return Super(cls, receiver) if cls else Unknown()


@native("builtins.type")
def _type(m: Machine, arguments: Arguments) -> Value:
    return m.each(arguments.get(0), lambda value: value.cls if isinstance(value, Instance) else Unknown())


@native("builtins.isinstance")
def _isinstance(m: Machine, arguments: Arguments) -> Value:
    wanted = arguments.get(1)
    kinds = list(wanted.contents()) if isinstance(wanted, Container) else [wanted]
    values = options(arguments.get(0))
    return boolean(any_of(when & _is_a(m, value, kind) for when, value in values for kind in kinds))


def _is_a(m: Machine, value: Value, kind: Value) -> Condition:
    name = kind.name.rpartition(".")[2] if isinstance(kind, External) else ""
    cls = stubs.resolve(m, kind)
    if isinstance(value, Instance) and name in ("str", "int", "float", "bool"):
        return NEVER
    if isinstance(value, Instance) and isinstance(cls, Class):
        if cls in value.cls.lineage or not value.cls.open:
            return certain(cls in value.cls.lineage)
    elif isinstance(value, Instance) and not value.cls.open and name in _BUILTIN_TYPES:
        return NEVER
    elif name == "Tensor" and may_have_graph(value):
        return ALWAYS
    elif isinstance(value, Unknown) and value.role == "tensor" and (name or isinstance(cls, Class)):
        return certain(name == "Tensor")
    elif isinstance(value, (Const, Container, Text, Device, Rank)) and (name or isinstance(cls, Class)):
        return certain(name in _type_names(value))
    elif is_model(value) and name == "Module":
        return ALWAYS
    return truth(m, m.symbol((value, "isinstance", kind)))


_BUILTIN_TYPES = ("list", "tuple", "dict", "set", "Tensor")


def _type_names(value: Const | Container | Text | Device | Rank) -> tuple[str, ...]:
    if isinstance(value, Const):
        number = ("Number", "Real") if isinstance(value.value, (int, float)) else ()
        return (*(cls.__name__ for cls in type(value.value).__mro__), *number)
    if isinstance(value, configured.Configured) and value.type_names:
        return value.type_names
    if isinstance(value, Container):
        abstract = ("Mapping", "MutableMapping", "OrderedDict") if value.kind == "dict" else ("Sequence",)
        return (value.kind, value.kind.title(), "Iterable", *abstract)
    return ("str", "Path") if isinstance(value, Text) else ("device",) if isinstance(value, Device) else ("int",)


def _has(m: Machine, owner: Value, name: str) -> Condition:
    if name in ("item", "detach", "tolist", "cpu") and may_have_graph(owner):
        return ALWAYS
    if isinstance(owner, (Instance, Unknown)):
        present = ~when_equal(m.read(owner.slots, name), MISSING)
        if isinstance(owner, Instance):
            present |= ~when_equal(attributes.in_class(m, owner.cls.lineage, name), MISSING)
            if all(cls.in_project and not cls.open for cls in owner.cls.lineage):
                return present
        return ALWAYS if getattr(owner, "input", None) else present | truth(m, m.symbol((owner, "has", name)))
    if isinstance(owner, Const):
        return certain(hasattr(owner.value, name))
    if isinstance(owner, configured.Configured) and configured.has_attributes(owner) and not hasattr(dict, name):
        return configured.has(m, owner, name)
    if isinstance(owner, Container):
        return certain(hasattr({"list": list, "tuple": tuple, "set": set, "dict": dict}[owner.kind], name))
    return ALWAYS if isinstance(owner, (External, Module)) else truth(m, m.symbol((owner, "has", name)))


@native("builtins.hasattr")
def _hasattr(m: Machine, arguments: Arguments) -> Value:
    name = string_of(arguments.get(1))
    if name is None:
        return Unknown()
    return boolean(any_of(when & _has(m, owner, name) for when, owner in options(arguments.get(0))))


@native("builtins.getattr")
def _getattr(m: Machine, arguments: Arguments) -> Value:
    default = arguments.get(2)

    def read(owner: Value, key: Value) -> Value:
        name = string_of(key)
        if name is None:
            is_model_zoo = owner == External("torchvision.models")
            return Unknown(role="model") if is_model_zoo else dynamic_names.lost_member(m, owner, key)
        present = ALWAYS if default is MISSING else _has(m, owner, name)
        return choose([(present, m.only_if(present, lambda: attributes.get(m, owner, name))), (~present, default)])

    def of(owner: Value) -> Value:
        key = arguments.get(1)
        names = key if owner == External("torchvision.models") else dynamic_names.member_names(m, owner, key)
        return m.each(names, lambda name: read(owner, name))

    return m.each(arguments.get(0), of)


@native("builtins.setattr", "builtins.object.__setattr__")
def _setattr(m: Machine, arguments: Arguments) -> Value:
    owner, name = arguments.get(0), string_of(arguments.get(1))
    if name is not None:
        attributes.put(m, owner, name, arguments.get(2))
    elif isinstance(owner, (Instance, Class, Module)) and not is_model(owner):
        inputs.loosen(m, owner)
    return NONE


@native("builtins.vars", "dataclasses.asdict")
def _vars(m: Machine, arguments: Arguments) -> Value:
    return m.each(
        arguments.get(0), lambda one: attributes.get(m, one, "__dict__") if isinstance(one, (Instance, Module)) else one
    )


@native("builtins.exec")
def _exec(m: Machine, arguments: Arguments) -> Value:
    """It may set any global, which is how some scripts read their configuration."""
    inputs.loosen(m, m.frame.scope.module)
    m.give_up("lost", "exec")
    return Unknown()


@native("copy.copy", "copy.deepcopy")
def _copy(m: Machine, arguments: Arguments) -> Value:
    return _copied(m, arguments.get(0), {}, 4)


def _copied(m: Machine, value: Value, copies: dict[Value, Value], depth: int) -> Value:
    if value in copies or not depth:
        return copies.get(value, value)
    if isinstance(value, Instance):
        twin = copies[value] = classes.blank(m, value.cls)
        twin.slots.values = {key: _copied(m, held, copies, depth - 1) for key, held in value.slots.values.items()}
        return twin
    if isinstance(value, configured.Configured):
        return configured.converted(m, value, value.flavour)
    if isinstance(value, Container):
        made = copies[value] = Container(value.kind, entries=Slots(m.path), exact=value.exact, made_at=m.site.location)
        made.items = [(when, _copied(m, item, copies, depth - 1)) for when, item in value.items]
        made.entries.values = {key: _copied(m, held, copies, depth - 1) for key, held in value.entries.values.items()}
        return made
    if isinstance(value, Unknown) and not value.input:
        return Unknown(role=value.role, sources=tensors.leaves([value]))
    return value


def _decorator(kind: Literal["staticmethod", "classmethod", "property", "contextmanager"]) -> Native:
    return lambda m, arguments: Decorated(kind, arguments.get(0))


native("builtins.staticmethod")(_decorator("staticmethod"))
native("builtins.classmethod")(_decorator("classmethod"))
native("builtins.property", "functools.cached_property")(_decorator("property"))
native("contextlib.contextmanager")(_decorator("contextmanager"))


@native("dataclasses.dataclass", "pydantic.dataclasses.dataclass", "attrs.define", "attr.define")
def _dataclass(m: Machine, arguments: Arguments) -> Value:
    cls = arguments.get(0)
    if not isinstance(cls, Class):
        return External("dataclasses.dataclass")
    cls.is_dataclass = True
    return cls


@native("dataclasses.field")
def _field(m: Machine, arguments: Arguments) -> Value:
    factory = arguments.get(None, "default_factory")
    if factory is not MISSING:
        return Decorated("default_factory", factory)
    return or_else(arguments.get(None, "default"), Unknown())


@native("builtins.callable")
def _callable(m: Machine, arguments: Arguments) -> Value:
    def one(value: Value) -> Value:
        plain = isinstance(value, (Const, Container, Text, Device))
        return Const(not plain) if plain or isinstance(value, (Function, Class)) else Unknown()

    return m.each(arguments.get(0), one)


@native("builtins.len")
def _len(m: Machine, arguments: Arguments) -> Value:
    return m.each(arguments.get(0), lambda one: containers.length(m, one) if isinstance(one, Container) else Unknown())
