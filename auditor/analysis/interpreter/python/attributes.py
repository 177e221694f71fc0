"""Reads and writes attributes."""

from auditor.analysis.domain.choices import may_be_missing, or_else
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    Arguments,
    Bound,
    Choice,
    Class,
    Const,
    Container,
    Decorated,
    External,
    Function,
    Instance,
    Method,
    Module,
    Super,
    Text,
    Unknown,
    Value,
)
from auditor.analysis.interpreter.python import assignments, calls, modules, stubs
from auditor.analysis.interpreter.python.machine import Machine

_SETATTR = External("builtins.setattr")


def get(m: Machine, owner: Value, name: str) -> Value:
    match owner:
        case External():
            return External(f"{owner.name}.{name}")
        case Unknown():
            pass  # the commonest case, which need not try the others
        case Instance():
            return _of_instance(m, owner, name)
        case Choice():
            return m.each(owner, lambda one: get(m, one, name))
        case Module():
            return modules.member(m, owner, name)
        case Class():
            value = Const(owner.name) if name == "__name__" else in_class(m, owner.lineage, name)
            return _bind(m, or_else(value, m.symbol((owner, name), name)), None, owner)
        case Super():
            return _of_super(m, owner, name)
        case Function():
            value = m.read(owner.slots, name)
            return or_else(value, Const(owner.definition.name) if name == "__name__" else Unknown(name))
    return m.hooks.attribute(m, owner, name) or _of_builtin(owner, name)


def _of_builtin(owner: Value, name: str) -> Value:
    match owner:
        case Const() | Text() if name in ("value", "parent"):
            return owner if name == "value" else Text((owner, Const("/..")))
        case Container() | Text() | Const() if owner != NONE:
            return Method(owner, name)
    return Unknown(name)


def put(m: Machine, owner: Value, name: str, value: Value) -> None:
    def store(one: Value) -> Value:
        written = m.hooks.set_attribute(m, one, name, value)
        if written and isinstance(one, (Instance, Unknown, Class, Function, Module)):
            assignments.christen(written, one.slots, name)
            m.write(one.slots, name, written)
        return NONE

    m.each(owner, lambda one: store(stubs.resolve(m, one)))


def in_class(m: Machine, lineage: list[Class], name: str) -> Value:
    for cls in lineage:
        if name in cls.slots.values:
            return m.read(cls.slots, name)
    return MISSING


def defined(m: Machine, instance: Instance, name: str) -> Value | None:
    """A method that the instance's class is known to have."""
    value = in_class(m, instance.cls.lineage, name)
    return None if may_be_missing(value) or value == NONE else _bind(m, value, instance, instance.cls)


def _of_instance(m: Machine, instance: Instance, name: str) -> Value:
    own = m.read(instance.slots, name)
    if not may_be_missing(own):
        return own
    inherited = instance.cls if name == "__class__" else in_class(m, instance.cls.lineage, name)
    if inherited is not MISSING:
        return or_else(own, _bind(m, or_else(inherited, Unknown(name)), instance, instance.cls))
    if name == "__dict__":
        return Container("dict", entries=instance.slots, exact=not instance.cls.open)
    if name == "__setattr__":
        return Bound(_SETATTR, instance)
    return m.hooks.attribute(m, instance, name) or Unknown(name)


def computed(m: Machine, instance: Instance, name: str) -> Value | None:
    """What its `__getattr__` gives for an attribute that it certainly lacks."""
    method = None if name.startswith("__") else defined(m, instance, "__getattr__")
    if method and m.read(instance.slots, name) is MISSING:
        return calls.call(m, method, Arguments([Const(name)]))
    return None


def _of_super(m: Machine, parent: Super, name: str) -> Value:
    receiver = parent.receiver
    cls = receiver.cls if isinstance(receiver, Instance) else receiver if isinstance(receiver, Class) else parent.after
    lineage = cls.lineage
    rest = lineage[lineage.index(parent.after) + 1 :] if parent.after in lineage else parent.after.ancestors
    outside = Bound(_SETATTR, receiver) if name == "__setattr__" else Unknown(name, owner=receiver)
    value = or_else(in_class(m, rest, name), outside)
    return _bind(m, value, None if isinstance(receiver, Class) else receiver, cls)


def _bind(m: Machine, value: Value, instance: Value | None, cls: Class) -> Value:
    match value:
        case Function() if instance:
            return Bound(value, instance)
        case Choice():
            return m.each(value, lambda one: _bind(m, one, instance, cls))
        case Decorated("staticmethod"):
            return value.function
        case Decorated("classmethod"):
            return Bound(value.function, cls)
        case Decorated("property") if instance:
            return calls.call(m, value.function, Arguments([instance]))
        case Decorated("contextmanager") if instance:
            return Bound(value, instance)
    return value
