"""What Python's operators, attributes and assignments mean for a tensor."""

from auditor.analysis.domain.values import (
    NONE,
    Arguments,
    Choice,
    Const,
    Container,
    Device,
    Unknown,
    Value,
    is_tensor,
    options,
)
from auditor.analysis.interpreter.python import assignments
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import models, rank_dependence, tensors
from auditor.sources.python import ir

_ELEMENTWISE = ("==", "!=", "<", "<=", ">", ">=")


def operator(m: Machine, left: Value, symbol: str, right: Value) -> Value | None:
    """Writing into a tensor makes it depend on what was written. A choice of tensors gives one result, not several."""
    if symbol == "[]=":
        applies = is_tensor(left)
    else:
        is_choice = isinstance(left, Choice) or isinstance(right, Choice)
        applies = is_choice and any(is_tensor(option) for _, option in options(left) + options(right))
    return tensors.derive(m, [left, right]) if applies else None


def compare(m: Machine, left: Value, symbol: str, right: Value) -> Value | None:
    if symbol in _ELEMENTWISE and (is_tensor(left) or is_tensor(right)):
        return rank_dependence.note(m, tensors.fresh(m), (left, right))
    return None


def is_an_object(value: Value) -> bool:
    """And so not None."""
    return isinstance(value, Unknown) and (is_tensor(value) or value.role in ("model", "optimizer"))


def attribute(owner: Value, name: str) -> Value | None:
    match owner:
        case Device() if name in ("type", "index"):
            return Const(owner.kind) if name == "type" else owner.index or NONE
        case Container(kind="tuple") if name in ("values", "indices") and len(owner.items) == 2:
            return owner.items[name == "indices"][1]  # what `max` and `topk` return
    return None


def set_attribute(m: Machine, owner: Value, name: str, value: Value) -> Value | None:
    if name == "requires_grad" and isinstance(owner, Unknown) and owner.role == "parameter":
        models.set_trainable(m, owner, value)
        return None
    # What is written through `.data` brings no graph to the tensor.
    return tensors.fresh(m) if name == "data" and is_tensor(value) else value


def rebind_receiver(m: Machine, node: ir.Call, arguments: Arguments, result: Value) -> None:
    """After `x.add_(y)`, `x` is the result. `x.mul_(a).add_(b)` changes it twice."""
    changed: ir.Expr = node
    while is_tensor(result) and isinstance(changed, ir.Call) and isinstance(method := changed.callee, ir.Attribute):
        if not tensors.changes_in_place(method.name):
            break
        changed = method.value
    if changed is not node:
        m.operand = arguments.get(0)
        assignments.assign(m, changed, result)
