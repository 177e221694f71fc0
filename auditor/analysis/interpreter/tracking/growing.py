"""The ways in which a loop grows a container that is older than it: `append`, `x = x + more`, `x[step] = value`."""

from msgspec.structs import astuple

from auditor.analysis.domain.model_parts import is_model
from auditor.analysis.domain.values import Container, Instance, Unknown, Value, may_have_graph, options
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import tensors
from auditor.analysis.timeline.events.base import Context
from auditor.analysis.timeline.events.language import Stored
from auditor.analysis.timeline.events.memory import StoredUnderCounter
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

# Lightning's and the Trainer's count of steps.
_FRAMEWORK_COUNTER = "global_step"


def note_appended(m: Machine, container: Container, value: Value) -> Value:
    """What to put in the container. Its own node in the graph shows whether a backward pass went through that."""
    if not m.outlives_a_loop(container) or not tensors.leaves([_as_record(m, value)]):
        return value
    value = _aliased(m, value)
    match m.site.node:
        case ir.Call(arguments=[ir.Argument(value=ir.Call(callee=ir.Attribute(name="cpu")))]):
            # A model has this method too, but no loop collects models that way.
            if isinstance(value, Unknown) and value.selects:
                value.role = value.role or "tensor"
    m.emit(Stored(m.now(), container, _as_record(m, value)))
    return value


def _as_record(m: Machine, value: Value) -> Value:
    """The attributes of a plain object that this pass of the loop made, such as one transition of a replay buffer."""
    if isinstance(value, Instance) and value.slots.age > m.loops[-1].context.age and not is_model(value):
        return Container("dict", entries=value.slots) if value.cls.in_project else value
    return value


def _aliased(m: Machine, value: Value, depth: int = 3) -> Value:
    """A container that this pass made keeps its identity, and gets aliases for what it holds."""
    for _, one in options(value):
        if isinstance(one, (Container, Instance)) and depth:
            slots = one.entries if isinstance(one, Container) else one.slots
            if slots.age > m.loops[-1].context.age and not is_model(one):
                slots.values.update({key: _aliased(m, held, depth - 1) for key, held in slots.values.items()})
                if isinstance(one, Container):
                    one.items = [(when, _aliased(m, item, depth - 1)) for when, item in one.items]
    return tensors.alias(value) if depth == 3 or any(may_have_graph(one) for _, one in options(value)) else value


def extends_itself(m: Machine, left: Value) -> bool:
    """Whether the statement rebinds a long-lived list to itself plus more, which is growth and no fresh start."""
    lists = [one for _, one in options(left) if isinstance(one, Container) and one.kind == "list"]
    if not m.loops or not any(map(m.outlives_a_loop, lists)):
        return False
    match m.site.node:
        case ir.Assign(targets=[target], value=ir.Binary(operator="+", left=first)):
            return is_same_place(target, first)
        case ir.AugmentedAssign(operator="+", value=value):
            return not isinstance(value, ir.Binary)
    return False


def is_same_place(one: object, other: object) -> bool:
    if isinstance(one, ir.Node) and isinstance(other, ir.Node):
        return type(one) is type(other) and all(map(is_same_place, astuple(one)[1:], astuple(other)[1:]))
    return one == other


def note_new_key(m: Machine, mapping: Container, value: Value) -> None:
    """The key is not known. If it counts a loop's passes, each pass adds an entry."""
    node = m.site.node
    if not (m.loops and isinstance(node, ir.Assign) and isinstance(target := node.targets[0], ir.Subscript)):
        return
    if m.outlives_a_loop(mapping) and tensors.leaves([value]) and (names := _names_in_key(target.index)):
        counted = tuple(loop.context for loop in m.loops if any(_counts(m, name, loop.context) for name in names))
        if counted:
            m.emit(StoredUnderCounter(m.now(), mapping, _aliased(m, value), counted))


def _names_in_key(key: ir.Expr) -> list[str]:
    """Those that the key changes with for good. `step % 10` and `names[step]` come round again."""
    match key:
        case ir.Name() | ir.Attribute():
            return [key.name]
        case ir.Collection(items=parts) | ir.FormattedString(parts=parts):
            return [name for part in parts for name in _names_in_key(part)]
        case ir.Binary(operator="+" | "-" | "*"):
            return _names_in_key(key.left) + _names_in_key(key.right)
        case ir.Call(callee=ir.Name(name="str" | "int") | ir.Attribute(name="format")):
            return [name for argument in key.arguments for name in _names_in_key(argument.value)]
    return []


def _counts(m: Machine, name: str, loop: Context) -> bool:
    node = loop.site.node
    match node:
        case ir.For(target=ir.Name() as counter, iterable=ir.Call(callee=ir.Name(name="range"))) if (
            counter.name == name
        ):
            return True
        case ir.For(target=ir.Collection(items=[ir.Name() as counter, _]), iterable=iterable) if counter.name == name:
            return any(isinstance(part, ir.Name) and part.name == "enumerate" for part in walk([iterable]))
    inside = list(walk(node.body)) if isinstance(node, (ir.For, ir.While)) else []
    if any(isinstance(one, ir.Assign) and name in map(last_name, one.targets) for one in inside):
        return False
    inside += walk([m.frame.scope.definition]) if not isinstance(node, (ir.For, ir.While)) else ()
    return name == _FRAMEWORK_COUNTER or any(
        isinstance(one, ir.AugmentedAssign) and one.operator == "+" and last_name(one.target) == name for one in inside
    )
