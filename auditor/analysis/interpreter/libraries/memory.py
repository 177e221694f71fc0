"""Hooks and their handles, metrics, and gradients that are taken without a backward pass."""

from auditor.analysis.domain.choices import or_else
from auditor.analysis.domain.model_parts import owners_of, parts_of, whole_of
from auditor.analysis.domain.values import (
    FALSE,
    MISSING,
    NONE,
    TRUE,
    Arguments,
    Bound,
    Class,
    Container,
    Decorated,
    External,
    Instance,
    Marker,
    Slots,
    Unknown,
    Value,
    is_a,
    options,
    string_of,
)
from auditor.analysis.interpreter.libraries import native
from auditor.analysis.interpreter.python import attributes
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import forward_hooks, forwards, models, tensors
from auditor.analysis.timeline.events.base import Context
from auditor.analysis.timeline.events.memory import GradientTaken, HookAdded, MetricUsed
from auditor.frameworks.tensors import DIFFERENTIABLE_FUNCTIONS, FORWARD_METHODS, HOOK_METHODS
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name


def call_method(m: Machine, owner: Value, name: str, arguments: Arguments) -> Value | None:
    """None unless the method registers a hook, or runs part of a model that the scan cannot see into."""
    if name in FORWARD_METHODS and isinstance(owner, Unknown) and isinstance(whole := whole_of(owner), Unknown):
        is_frozen = forwards.may_be_frozen(m, owner, owner.slots.values.get(name, owner))
        return models.opaque_output(m, whole, arguments) if whole.role == "model" and not is_frozen else None
    if name == "reset" and isinstance(owner, Unknown) and owner.role == "model" and owner.owner:
        _reset_metrics_in(m, owner.owner)
    if name in ("requires_grad_", "freeze") and isinstance(owner, Unknown) and not owner.role:
        forwards.note_maybe_frozen(m, owner)
    if name == "requires_grad_" and or_else(arguments.get(0, "requires_grad"), TRUE) == TRUE:
        _thaw_the_whole(m, owner)
    if name not in HOOK_METHODS or not isinstance(owner, (Instance, Unknown)):
        return None
    loops = list(m.loops)
    repeating = tuple(loop.context for loop in loops if loop.repeating)

    def ran_twice(context: Context) -> bool:
        return any(loop.context is context and loop.repeating for loop in loops)

    handle = Instance(Class("RemovableHandle", Slots(), [], in_project=False), Slots(m.path), m.context)
    added = m.emit(HookAdded(m.now(), name, owner, repeating, ran_twice, handle))
    if name == "register_forward_hook":
        forward_hooks.note_added(m, added, arguments.get(0, "hook"))
    use = Bound(External("fx.use_handle"), Marker(added))
    # Asking for `remove` is enough, since it is often handed to a finalizer or an exit stack.
    handle.cls.slots.values.update(remove=Decorated("property", use), __exit__=use)
    return handle


def _reset_metrics_in(m: Machine, model: Value) -> None:
    """An item of `children()` or `modules()` stands for all of them."""
    for part in parts_of(model):
        if isinstance(part, Instance) and is_a(part, "Metric"):
            m.emit(MetricUsed(m.now(), part, "reset", ""))


def _thaw_the_whole(m: Machine, part: Value) -> None:
    """One trainable part gives a graph to the output of a model whose layers the scan does not see."""
    for whole in list(owners_of(part))[1:]:
        if isinstance(whole, (Unknown, Instance)) and models.FROZEN in whole.slots.values:
            m.write(whole.slots, models.FROZEN, FALSE)


@native(*DIFFERENTIABLE_FUNCTIONS)
def _differentiable(m: Machine, arguments: Arguments) -> Value:
    return tensors.derive(m, arguments.values())


@native("fx.use_handle")
def _use_handle(m: Machine, arguments: Arguments) -> Value:
    marker = arguments.get(0)
    assert isinstance(marker, Marker) and isinstance(marker.event, HookAdded)
    marker.event.handle_used = True
    return Unknown()


@native("fx.use_metric")
def _use_metric(m: Machine, arguments: Arguments) -> Value:
    """(metric, action, *inputs): what the metric gives for them, which a backward pass may go through."""
    action = string_of(arguments.get(1)) or ""
    for when, metric in options(arguments.get(0)):
        if isinstance(metric, Instance):
            m.emit(MetricUsed(m.now(when), metric, action, _name_of_receiver(m.site.node, action)))
    return tensors.opaque_result(m, arguments.skip(2))


@native("fx.metric_state")
def _metric_state(m: Machine, arguments: Arguments) -> Value:
    """Whether this list grows is a question of the metric's `reset`, and is asked of the metric."""
    if isinstance(state := arguments.get(0), Container):
        state.bounded = True
    return NONE


@native("fx.wrap_own_methods")
def _wrap_own_methods(m: Machine, arguments: Arguments) -> Value:
    """(instance, *names): the stub's method is called in place of a subclass's, which becomes `_own_<name>`."""
    instance = arguments.get(0)
    if isinstance(instance, Instance) and instance.cls.in_project:
        lineage = instance.cls.lineage
        wrapped = Slots()
        for name in map(string_of, arguments.positional[1:]):
            own = attributes.in_class(m, [cls for cls in lineage if cls.in_project], name or "")
            if own is not MISSING:
                wrapped.values[f"_own_{name}"] = own
                wrapped.values[name] = attributes.in_class(m, [c for c in lineage if not c.in_project], name or "")
        instance.cls = Class(instance.cls.name, wrapped, lineage, in_project=False, open=instance.cls.open)
    return NONE


def _name_of_receiver(call: ir.Node, method: str) -> str:
    if not isinstance(call, ir.Call):
        return ""
    callee = call.callee
    return last_name(callee.value if isinstance(callee, ir.Attribute) and callee.name == method else callee)


@native("torch.autograd.grad")
def _grad(m: Machine, arguments: Arguments) -> Value:
    m.emit(GradientTaken(m.now(), arguments.get(0, "outputs")))
    return tensors.opaque_result(m, arguments)
