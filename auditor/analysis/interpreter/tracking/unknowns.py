"""Attributes and calls of values whose class the scan cannot see. A method is known by its name."""

from collections.abc import Hashable

from auditor.analysis.domain.choices import boolean, may_be_missing, narrow, or_else
from auditor.analysis.domain.conditions import LOCAL_RANK_ZERO, RANK_ZERO
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    TRUE,
    Arguments,
    Const,
    External,
    Function,
    Instance,
    Rank,
    Unknown,
    Value,
    instances_in,
    is_a,
    is_tensor,
    may_have_graph,
    options,
    sequence,
)
from auditor.analysis.interpreter.libraries import cuda, inputs
from auditor.analysis.interpreter.python import calls, containers, methods
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import (
    device_maps,
    hidden_collectives,
    lost_receivers,
    models,
    placing,
    rank_tests,
    tensors,
    unfollowed_calls,
)
from auditor.analysis.timeline.events.data import EpochSet
from auditor.analysis.timeline.events.models import Backward, OptimizerStep
from auditor.frameworks import tensors as table
from auditor.frameworks.conventions import LOADER_NAME
from auditor.frameworks.ranks import RANK_DECORATORS, RANK_GUARDS, RankScope, is_a_guess, rank_scope
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name

# Attributes that only a DataLoader has, and only an optimizer.
_OF_A_LOADER = frozenset({"batch_sampler", "sampler", "collate_fn", "num_workers"})
_OF_AN_OPTIMIZER = frozenset({"zero_grad", "param_groups"})


def member(m: Machine, owner: Unknown | Instance, key: Hashable) -> Value:
    """An attribute or item. Reading it twice gives the same value."""
    hidden_collectives.note_attribute(m, owner, key)
    value = owner.slots.values.get(key, MISSING)
    if may_be_missing(value):
        value = owner.slots.values[key] = or_else(value, _new_member(m, owner, key))
    return narrow(value, m.path)


def _new_member(m: Machine, owner: Unknown | Instance, key: Hashable) -> Value:
    name = key if isinstance(key, str) else ""
    if name == "requires_grad" and may_have_graph(owner) and getattr(owner, "role", "") != "parameter":
        return TRUE
    if isinstance(owner, Instance) or not is_tensor(owner):
        if isinstance(owner, Unknown) and owner.input:
            made = inputs.free_input(m, f"{owner.input.label}.{key}", name, MISSING)
            if isinstance(made, Unknown):
                made.owner = owner
            return made
        return tensors.part(owner, name)
    if name in table.NOT_TENSORS:
        return Unknown(name, owner=owner)
    # A distribution's `sample()` has no graph, but the `sample` field of a diffusion model's output has.
    if name in table.WITHOUT_GRAPH and (name, owner.role) != ("sample", "output"):
        return Unknown(name, "tensor", made_at=m.site.location, owner=owner)
    return tensors.part(owner, name)


def is_loader(value: Value) -> bool:
    """For something that is iterated. It has a loader's attributes or holds one, or else is named like one."""
    if isinstance(value, Instance):
        held = (one for attribute in value.slots.values.values() for one in instances_in(attribute))
        return any(is_a(one, "DataLoader") for one in held) or bool(LOADER_NAME.search(value.cls.name))
    if isinstance(value, Unknown):
        return not _OF_A_LOADER.isdisjoint(value.slots.values) or bool(LOADER_NAME.search(value.name))
    return False


def first_rank(scope: RankScope) -> Value:
    return boolean(LOCAL_RANK_ZERO if scope == "local" else RANK_ZERO)


def under_decorator(m: Machine, node: ir.Expr, decorator: Value, function: Value) -> Value:
    """A decorator that the scan cannot see into changes nothing, unless its name says that it picks a rank."""
    name = last_name(node.callee if isinstance(node, ir.Call) else node)
    scope = RANK_DECORATORS.get(decorator.name.rpartition(".")[2] if isinstance(decorator, External) else name)
    if scope is None:
        m.give_up("decorator", name, [function])
        return function
    return calls.call(m, External("torch.distributed._on_first_rank"), Arguments([Const(scope), function]))


def rank_by_name(m: Machine, function_name: str, arguments: Arguments) -> Value | None:
    if is_a_guess(function_name):
        rank_tests.mark(m, "guess")
    if function_name in RANK_GUARDS:
        return first_rank(RANK_GUARDS[function_name])
    scope = None if arguments.positional else rank_scope(function_name)
    return Rank(scope) if scope else None


def call(m: Machine, callee: Unknown, arguments: Arguments) -> Value:
    if callee.role == "model":
        return models.run(m, callee, arguments)
    if callee.owner is not None and (result := _call_method(m, callee.owner, callee.name, arguments)):
        return result
    if known := rank_by_name(m, callee.name, arguments):
        return known
    placing.call_unseen(m, callee.name, arguments, callee.owner)
    lost_receivers.follow(m, unfollowed_calls.note_lost_call(m, callee, arguments))
    if len(arguments.positional) > 1 and may_have_graph(arguments.get(0)) and _is_optimizer(arguments.get(1)):
        # What is given a loss and an optimizer makes the whole step, as timm's `NativeScaler` does.
        m.emit(Backward(m.now(), arguments.positional[0]))
        m.emit(OptimizerStep(m.now()))
    if _is_part_of_a_model(m, callee, arguments) or tensors.is_called_as_a_model(m, callee, arguments):
        return models.opaque_output(m, callee, arguments, needs_proof=True)
    return tensors.opaque_result(m, arguments, callee.owner or MISSING)


def _is_optimizer(value: Value) -> bool:
    return any(
        is_a(one, "Optimizer")
        if isinstance(one, Instance)
        else isinstance(one, Unknown) and (one.role == "optimizer" or bool(_OF_AN_OPTIMIZER & one.slots.values.keys()))
        for _, one in options(value)
    )


def _follows_a_backward(m: Machine, arguments: Arguments) -> bool:
    """The first `step()` after one is the optimizer's. An environment's takes an action."""
    latest = (event for event in reversed(m.events) if isinstance(event, Backward | OptimizerStep))
    return all(map(_is_optimizer, arguments.positional)) and isinstance(next(latest, None), Backward)


def _is_part_of_a_model(m: Machine, callee: Unknown, arguments: Arguments) -> bool:
    """An object that a forward pass calls on a tensor: a backbone or a layer from a library."""
    takes_tensor = any(
        is_tensor(one) or (isinstance(one, Unknown) and one.role == "batch") for one in arguments.values()
    )
    return takes_tensor and callee.owner is None and m.context.nearest("forward") is not None


def _call_method(m: Machine, owner: Value, name: str, arguments: Arguments) -> Value | None:
    if name in ("to", "cuda", "pin_memory"):
        cuda.move(m, name, arguments)
        return _moved(m, owner)
    if name == "set_epoch":
        m.emit(EpochSet(m.now(), None))
    if name == "backward":
        # An engine's or a scaler's `backward` takes the loss; a tensor's takes at most a gradient.
        takes_loss = arguments.positional and not is_tensor(owner)
        m.emit(Backward(m.now(), arguments.positional[0] if takes_loss else owner))
        return NONE
    if name == "step" and isinstance(owner, Unknown) and (_is_optimizer(owner) or _follows_a_backward(m, arguments)):
        closure = arguments.get(0, "closure")
        loss = calls.call(m, closure, Arguments()) if isinstance(closure, Function) else NONE
        m.emit(OptimizerStep(m.now()))
        return loss
    if name == "detach_" and isinstance(owner, Unknown):
        # An item of a sequence stands for all of its items.
        for detached in (owner, owner.owner):
            if isinstance(detached, Unknown):
                detached.tracked &= ~m.path
    is_parameter = isinstance(owner, Unknown) and owner.role == "parameter"
    if (is_parameter or not is_tensor(owner)) and (result := models.call_method(m, owner, name, arguments)):
        return result
    if not isinstance(owner, Unknown):
        return None
    if name in ("items", "values") and owner.role != "tensor":
        item = tensors.part(owner)
        return sequence("list", [item if name == "values" else sequence("tuple", [Unknown(), item])], exact=False)
    if name == "get" and isinstance(key := arguments.get(0), Const):
        return device_maps.or_default(key.value, containers.get_item(m, owner, key), arguments.get(1))
    takes_in_a_tensor = tensors.changes_in_place(name) and any(map(is_tensor, arguments.positional))
    if is_tensor(owner) or takes_in_a_tensor or name in table.TELLTALE_METHODS or name in ("item", "tolist", "numpy"):
        return tensors.call_function(m, name, arguments.prepend(owner))
    if name in table.ARITHMETIC_METHODS:
        return tensors.derive(m, [owner, *arguments.values()], tensor=owner.role == "batch")
    return methods.call_text_method(m, owner, name, arguments)


def _moved(m: Machine, owner: Value) -> Value:
    """A module moves in place, so anything that may be one keeps its identity."""
    if isinstance(owner, Unknown) and (is_tensor(owner) or owner.role == "batch"):
        return tensors.derive(m, [owner], tensor=True)
    return owner
