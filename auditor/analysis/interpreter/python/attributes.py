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
    Device,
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
from auditor.analysis.interpreter.libraries.configs import configured
from auditor.analysis.interpreter.python import assignments, calls, modules
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import decisions, models, unknowns


def get(m: Machine, owner: Value, name: str) -> Value:
    match owner:
        case External():
            return External(f"{owner.name}.{name}")
        case Unknown():
            return unknowns.member(m, owner, name)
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
        case Device() if name in ("type", "index"):
            return Const(owner.kind) if name == "type" else owner.index or NONE
        case configured.Configured():
            return configured.attribute(m, owner, name)
        case Container() if name in ("values", "indices") and owner.kind == "tuple" and len(owner.items) == 2:
            return owner.items[name == "indices"][1]  # what `max` and `topk` return
        case Const() | Text() if name in ("value", "parent"):
            return owner if name == "value" else Text((owner, Const("/..")))
        case Container() | Text() | Const() if owner != NONE:
            return Method(owner, name)
    return Unknown(name)


def put(m: Machine, owner: Value, name: str, value: Value) -> None:
    def store(one: Value) -> Value:
        if name in decisions.STOP_FLAGS:
            decisions.note_stop_flag(m, one, name, value)
        if isinstance(one, Unknown) and one.role == "parameter" and name == "requires_grad":
            models.set_trainable(m, one, value)
        elif isinstance(one, (Instance, Unknown, Class, Function, Module)):
            assignments.christen(value, one.slots, name)
            m.write(one.slots, name, value)
        elif isinstance(one, configured.Configured):
            m.write(one.entries, name, value)
        return NONE

    m.each(owner, store)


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
    fallback = None if name.startswith("__") or models.is_model_method(name) else defined(m, instance, "__getattr__")
    if fallback and own is MISSING:
        return calls.call(m, fallback, Arguments([Const(name)]))
    return unknowns.member(m, instance, name)


def _of_super(m: Machine, parent: Super, name: str) -> Value:
    receiver = parent.receiver
    cls = receiver.cls if isinstance(receiver, Instance) else receiver if isinstance(receiver, Class) else parent.after
    lineage = cls.lineage
    rest = lineage[lineage.index(parent.after) + 1 :] if parent.after in lineage else parent.after.ancestors
    value = or_else(in_class(m, rest, name), Unknown(name, owner=receiver))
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
