"""What a model is made of."""

from collections import Counter
from collections.abc import Iterator

from auditor.analysis.domain.values import Container, Instance, Unknown, Value, options

# Stubs give their classes these attributes.
_IS_MODULE, _IS_OPAQUE, _BLOCKS, _CHILDREN = "_is_module", "_is_opaque", "_blocks", "_children"


def is_model(value: Value) -> bool:
    if isinstance(value, Instance):
        return _inherits(value, _IS_MODULE) or (value.cls.open and _inherits(value, "forward"))
    return isinstance(value, Unknown) and value.role == "model"


def is_opaque(value: Value) -> bool:
    """Whether it is one of Transformers' models, whose layers the scan does not see."""
    return isinstance(value, Instance) and _inherits(value, _IS_OPAQUE)


def is_pretrained_or_seen(model: Value) -> bool:
    """Whether each part is Transformers', torch's or the project's, so that none checkpoints unasked."""
    parts = parts_of(model)
    classes = [part.cls for part in parts if isinstance(part, Instance)]
    return not any(isinstance(part, Unknown) and part.role == "model" for part in parts) and not any(
        cls.open or any(base.name == "PipelineModule" for base in cls.lineage) for cls in classes
    )


def whole_of(value: Value) -> Value:
    """The outermost model that an unknown value was taken from, or the value itself."""
    whole = value
    while isinstance(value, Unknown) and value.owner is not None:
        value = value.owner
        if is_model(value):
            whole = value
    return whole


def owners_of(value: Value) -> Iterator[Value]:
    """The value, then each object that it was taken from."""
    yield value
    while isinstance(value, Unknown) and value.owner is not None:
        value = value.owner
        yield value


def parts_of(model: Value) -> list[Instance | Unknown]:
    """The model and all the submodules that the scan saw it get."""
    found: dict[Instance | Unknown, None] = {}
    seen: set[Container] = set()
    pending = [option for _, option in options(model)]
    roots = list(pending)
    while pending:
        value = pending.pop()
        if isinstance(value, Container) and value not in seen:
            seen.add(value)
            pending += _flattened(value.contents())
        elif isinstance(value, (Instance, Unknown)) and value not in found and _may_be_module(value, value in roots):
            found[value] = None
            if isinstance(value, Instance):
                pending += _flattened(iter(value.slots.values.values()))
    return list(found)


def is_part_of(part: Value, model: Value) -> bool:
    parts = parts_of(model)
    return any(one is not model and whole_of(one) in parts for _, one in options(part))


def belongs_to(part: Value, model: Value) -> bool:
    """Whether it may be the model, one of its submodules, or something taken from either."""
    parts = set(parts_of(model))
    return any(owner in parts for _, one in options(part) for owner in owners_of(one))


def overlap(one: Value, other: Value) -> bool:
    return belongs_to(one, other) or belongs_to(other, one)


def has_no_known_whole(part: Value) -> bool:
    return any(isinstance(one, Unknown) and whole_of(one) is one for _, one in options(part))


def repeated_blocks(model: Value) -> list[str] | None:
    """The classes that repeat in it. None if none was seen, and part of the model cannot be seen into."""
    names: dict[str, None] = {}
    hidden = False
    for part in parts_of(model):
        if isinstance(part, Unknown):
            hidden |= part.role == "model" or any(part is option for _, option in options(model))
            continue
        hidden |= _inherits(part, _IS_OPAQUE) or part.cls.open
        names |= dict.fromkeys(_declared_blocks(part))
        if not names.keys() & {ancestor.name for ancestor in part.cls.lineage}:
            names |= dict.fromkeys(_repeats_in(part))
    return list(names) if names or not hidden else None


def _repeats_in(module: Instance) -> Iterator[str]:
    """Built in a loop, or the project's own class listed more than once."""
    for children in _flattened(iter([module.slots.values.get(_CHILDREN, Container("list"))])):
        if isinstance(children, Container):
            members = [child for child in _flattened(children.contents()) if isinstance(child, Instance)]
            counts = Counter(member.cls for member in members)
            for member in members:
                looped = member.made_in.nearest("loop") is not module.made_in.nearest("loop")
                weightless = _inherits(member, "_is_weightless")
                if not weightless and (looped or (member.cls.in_project and counts[member.cls] > 1)):
                    yield member.cls.name


def _declared_blocks(module: Instance) -> list[str]:
    for cls in module.cls.lineage:
        if isinstance(blocks := cls.slots.values.get(_BLOCKS), Container):
            return [str(getattr(name, "value", "")) for name in blocks.contents()]
    return []


def _may_be_module(value: Instance | Unknown, is_root: bool) -> bool:
    if isinstance(value, Instance):
        return is_model(value)
    return value.role == "model" or (not value.role and (is_root or not (value.input or value.owner)))


def _inherits(instance: Instance, name: str) -> bool:
    for cls in instance.cls.lineage:  # noqa: SIM110 (a generator would double its cost)
        if name in cls.slots.values:
            return True
    return False


def _flattened(values: Iterator[Value]) -> list[Value]:
    return [option for value in values for _, option in options(value)]
