"""Defines classes and makes their instances."""

from collections.abc import Iterable

from auditor.analysis.domain.choices import or_else
from auditor.analysis.domain.values import (
    MISSING,
    TRUE,
    Arguments,
    Class,
    Decorated,
    External,
    Function,
    Instance,
    Scope,
    Slots,
    Unknown,
    Value,
    options,
)
from auditor.analysis.interpreter.python import assignments, attributes, calls, expressions, statements, stubs
from auditor.analysis.interpreter.python.machine import Machine
from auditor.sources.python import ir

_EMPTY_BASES = ("object", "ABC", "Generic", "Protocol")
_RECORD_BASES = ("NamedTuple", "BaseModel", "BaseSettings")


def define(m: Machine, node: ir.ClassDef) -> None:
    outer = m.frame.scope
    cls = Class(node.name, Slots(m.path, f"{node.name}."), [], in_project=bool(outer.module.shown))
    for expression in node.bases:
        choices = [stubs.resolve(m, option) for _, option in options(expressions.evaluate(m, expression))]
        base = next((choice for choice in choices if isinstance(choice, Class)), choices[0])
        _inherit(cls, base)
    cls.annotated = [
        statement.target.name
        for statement in node.body
        if isinstance(statement, ir.AnnotatedAssign) and isinstance(statement.target, ir.Name)
    ]
    site = m.site
    m.frame.scope = Scope(cls.slots, outer.module, outer, defines=cls, is_class=True)
    try:
        with m.inside("class", node.name):
            statements.run(m, node.body)
    finally:
        m.frame.scope, m.site = outer, site
    if cls.in_project:
        m.classes.append((outer.module, node, cls))
        _announce(m, cls)
    assignments.bind(m, node.name, calls.decorate(m, cls, node.decorators))


def _announce(m: Machine, cls: Class) -> None:
    """Registries learn of a class from its base, or ask the base for it."""
    cls.slots.values["__subclasses__"] = Decorated("classmethod", External("fx.subclasses"))
    if isinstance(own := cls.slots.values.get("__init_subclass__"), Function):
        cls.slots.values["__init_subclass__"] = Decorated("classmethod", own)
    hook = attributes.in_class(m, cls.ancestors, "__init_subclass__")
    if hook is not MISSING:
        # The keywords of a class statement are not kept.
        calls.call(m, hook, Arguments([cls], more_keywords=True))


def _inherit(cls: Class, base: Value) -> None:
    if isinstance(base, Class):
        # A shared ancestor comes after all of its subclasses.
        cls.ancestors = [known for known in cls.ancestors if known not in base.lineage] + base.lineage
        cls.open |= base.open
        return
    name = base.name.rpartition(".")[2] if isinstance(base, External) else ""
    cls.slots.values[_marker_of(name)] = TRUE
    cls.is_dataclass |= name in _RECORD_BASES
    cls.open |= name not in _EMPTY_BASES + _RECORD_BASES


def has_outside_base(cls: Class, names: Iterable[str]) -> bool:
    """Whether it derives from a class of one of these names that neither the project nor a stub defines."""
    return any(_marker_of(name) in one.slots.values for name in names for one in cls.lineage)


def _marker_of(base: str) -> str:
    return f"__derives_from_{base}"


def blank(m: Machine, cls: Class) -> Instance:
    return Instance(cls, Slots(m.path, f"{cls.name}."), m.context)


def instantiate(m: Machine, cls: Class, arguments: Arguments, *, parsed: bool = False) -> Value:
    """A dataclass that is `parsed` from the command line has free inputs for fields."""
    instance = blank(m, cls)
    builder = next((one for one in cls.lineage if "__init__" in one.slots.values or one.is_dataclass), None)
    if builder and "__init__" not in builder.slots.values:
        _fill_fields(m, instance, arguments, parsed)
        initialiser, arguments = attributes.defined(m, instance, "__post_init__"), Arguments()
    else:
        initialiser = attributes.defined(m, instance, "__init__")
    if initialiser:
        calls.call(m, initialiser, arguments)
    return instance


def _fill_fields(m: Machine, instance: Instance, arguments: Arguments, parsed: bool) -> None:
    names = dict.fromkeys(name for cls in reversed(instance.cls.lineage) for name in cls.annotated)
    for index, name in enumerate(names):
        default = attributes.in_class(m, instance.cls.lineage, name)
        if isinstance(default, Decorated) and default.kind == "default_factory":
            default = calls.call(m, default.function, Arguments())
        if parsed:
            value = m.hooks.free_input(m, f"--{name}", name, default)
        else:
            value = or_else(arguments.get(index, name), Unknown(name) if default is MISSING else default)
        attributes.put(m, instance, name, value)
    for name, value in arguments.keywords.items():
        if name not in names:
            attributes.put(m, instance, name, value)
